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
  void on(const trace::Expose& event) { last_uses_[event.slot] = tracker_.computations(); }
  void on(const Died& event);

  /// After the leaks: a line that leaks is not called idle as well.
  void report(std::vector<Finding>& findings) const;

private:
  struct IdleLine {
    StackId stack = 0;
    Bytes bytes = 0;
    std::uint64_t blocks = 0;
    std::uint64_t shortest = UINT64_MAX; ///< in computations
    bool was_loaded = false;
    Tally<TextId> holders;
  };

  const Tracker& tracker_;
  const Hindsight& hindsight_;
  std::deque<std::uint64_t> last_uses_; ///< by slot, in computations
  std::map<LineKey, IdleLine> idle_;

  Bytes saved_in_vain_ = 0;
  Bytes most_saved_in_vain_ = 0;
  Tally<StackId> savers_;
};

} // namespace elbowroom::analysis
