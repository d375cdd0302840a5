#pragma once

#include "analysis/survey.hpp"
#include "analysis/tally.hpp"

namespace elbowroom::analysis {

/// Finds tensors that are kept to no purpose: for a backward pass that never comes, or unused.
class Waste {
public:
  Waste(const Tracker& tracker, const Hindsight& hindsight)
      : tracker_(tracker), hindsight_(hindsight) {}

  void on(const Born& event);
  void on(const Returned& event);
  void on(const trace::Expose& event) { times_[event.slot].last_use = tracker_.computations(); }
  void on(const Died& event);

  /// After the leaks: what they have named is not named again.
  void report(std::vector<Finding>& findings) const;

private:
  /// In computations, which a run of some days can have more of than 32 bits count.
  struct Times {
    std::uint64_t last_use : 63;
    bool is_from_first_half : 1;
  };

  struct IdleLine {
    Bytes used = 0; ///< made in the first half of the run, and used in the second
    StackId stack = 0;
    Bytes bytes = 0;
    std::uint64_t blocks = 0;
    std::uint64_t shortest = UINT64_MAX; ///< in computations
    bool was_loaded = false;
    Tally<TextId> holders;
  };

  const Tracker& tracker_;
  const Hindsight& hindsight_;
  std::deque<Times> times_; ///< by slot
  std::map<LineKey, IdleLine> idle_;

  Bytes saved_in_vain_ = 0;
  Bytes most_saved_in_vain_ = 0;
  Tally<StackId> savers_;
};

} // namespace elbowroom::analysis
