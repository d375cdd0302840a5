#pragma once

#include "analysis/explanation.hpp"
#include "analysis/tracker.hpp"

namespace elbowroom::analysis {

/// What only a block's whole life shows.
struct Fate {
  trace::Role role : 3;
  bool is_saved_in_vain : 1; ///< for a backward pass that never came
};

/// What the first reading of a trace learns, so that the second has hindsight.
struct Hindsight {
  struct Device {
    Bytes peak_live = 0;
    Bytes peak_reserved = 0;
    std::uint64_t peak_block = 0; ///< the one whose birth first reaches the peak
    std::uint64_t peak_call = 0;
    std::uint64_t changes = 0; ///< events that move its timeline
  };

  [[nodiscard]] trace::Role role_of(const TracedBlock& block) const {
    return fates[block.number].role;
  }

  /// What a finding's size is judged against.
  [[nodiscard]] Bytes peak_live(const TracedBlock& block) const {
    return devices[block.device].peak_live;
  }
  [[nodiscard]] Bytes largest_peak() const;

  std::deque<Fate> fates; ///< by block number
  std::vector<Device> devices;
  Bytes length = 0;
  bool has_times = false;
  std::uint64_t calls = 0;
  std::uint64_t computations = 0;
  std::uint64_t backward_passes = 0;
};

[[nodiscard]] Hindsight survey(trace::Reader& reader);

/// Now, on the timeline's axis.
inline std::uint64_t time_of(const Tracker& tracker, const Hindsight& hindsight) {
  return hindsight.has_times ? tracker.reader().microseconds() : tracker.reader().events();
}

} // namespace elbowroom::analysis
