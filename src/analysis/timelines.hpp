#pragma once

#include "analysis/survey.hpp"

namespace elbowroom::analysis {

/// Each device's memory over time, in a bounded number of points. Where changes have to be merged,
/// the highest and the lowest are kept, so no peak is lost.
class Timelines {
public:
  static constexpr std::size_t kMostPoints = 20'000;

  Timelines(const Tracker& tracker, const Hindsight& hindsight)
      : tracker_(tracker), hindsight_(hindsight), devices_(hindsight.devices.size()) {}

  void on(const Born& event);
  void on(const Died& event);
  void on(const trace::Pages& event) { note_change(event.device); }
  void on(const trace::Budget& event) { note_change(event.device); }
  void on(const trace::Outside& event);

  [[nodiscard]] std::vector<Point> take(std::size_t device);

private:
  struct Device {
    ByRole roles{};
    std::vector<Point> points;
    // Of the changes that are being merged:
    std::uint64_t count = 0;
    Point highest{};
    Point lowest{};
    bool is_highest_last = false;
  };

  [[nodiscard]] Point now(std::size_t device) const;
  void note_change(std::size_t index);
  static void flush(Device& device);

  const Tracker& tracker_;
  const Hindsight& hindsight_;
  std::vector<Device> devices_;
};

} // namespace elbowroom::analysis
