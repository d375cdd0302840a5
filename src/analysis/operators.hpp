#pragma once

#include "analysis/survey.hpp"

#include <unordered_map>

namespace elbowroom::analysis {

/// Labels what each operator returned, and finds the ones with large hidden temporaries.
class Operators {
public:
  Operators(const Tracker& tracker, const Hindsight& hindsight)
      : tracker_(tracker), hindsight_(hindsight) {}

  void on(const Returned& event);

  /// By file, line and first call.
  [[nodiscard]] std::vector<Result> results() const;
  void report(std::vector<Finding>& findings) const;

private:
  struct Hidden {
    Finding worst;
    std::uint64_t calls;
  };

  void note_result(const Call& call);
  void note_hidden(const Call& call);

  const Tracker& tracker_;
  const Hindsight& hindsight_;
  std::vector<Result> results_;
  /// By stack and operator: for each label, its place in `results_` plus one.
  std::unordered_map<std::uint64_t, std::array<std::uint32_t, 4>> positions_;
  std::map<LineKey, Hidden> hidden_;
};

} // namespace elbowroom::analysis
