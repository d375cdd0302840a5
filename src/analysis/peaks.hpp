#pragma once

#include "analysis/survey.hpp"

namespace elbowroom::analysis {

/// Breaks down each device's peak. A block is entered when it dies, since its module and its
/// holder may only be known after the peak.
class Peaks {
public:
  Peaks(const Tracker& tracker, const Hindsight& hindsight)
      : tracker_(tracker), hindsight_(hindsight), devices_(hindsight.devices.size()) {}

  void on(const Born& event);
  void on(const Died& event);

  [[nodiscard]] Peak take(std::size_t device);

private:
  using Key = std::tuple<trace::Role, TextId, LineKey, TextId, TextId>;

  struct Device {
    bool is_reached = false;
    Peak peak;
    std::map<Key, Part> parts;
  };

  const Tracker& tracker_;
  const Hindsight& hindsight_;
  std::vector<Device> devices_;
};

} // namespace elbowroom::analysis
