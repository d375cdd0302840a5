#pragma once

#include "elbowroom/detail/address.hpp"

#include <chrono>
#include <cstdint>

namespace elbowroom {

enum class Collection : std::uint8_t {
  kYoung, ///< recent objects only: under a millisecond in Python
  kFull,  ///< everything: a tenth of a second once PyTorch is imported
  kForced ///< everything, even if the program has turned the collector off
};

/// Decides when to run the host language's garbage collector, which cannot see a tensor's size.
///
/// It collects as live memory reaches new heights, so a program with no garbage stops paying after
/// its first step, and it collects sooner the more the last run gave back.
class CollectionPacer {
public:
  using Seconds = std::chrono::duration<double>;

  /// Notes an allocation, and says whether it is time to call `choose`.
  [[nodiscard]] bool note_allocation(Bytes size, Bytes live, Bytes limit);

  [[nodiscard]] Collection choose(Bytes live, Bytes limit, Seconds now) const;

  struct Outcome {
    Collection kind;
    Bytes live_before;
    Bytes live_after;
    Seconds start;
    Seconds end;
  };
  void record(const Outcome& outcome, Bytes limit);

private:
  [[nodiscard]] Bytes full_mark(Bytes limit) const;

  Bytes young_floor_ = 0;
  Bytes full_floor_ = 0;
  bool full_was_fruitful_ = true;
  Bytes allocated_ = 0;
  Bytes height_ = 0; ///< since the last collection, temporaries included
  Seconds next_routine_full_{30};
};

} // namespace elbowroom
