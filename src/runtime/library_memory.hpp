#pragma once

#include "base/mutex.hpp"
#include "elbowroom/detail/runtime.hpp"

#include <chrono>
#include <functional>
#include <unordered_set>

namespace elbowroom {

/// Decides when the libraries under a framework give back what they keep outside every arena.
/// Thread-safe. Call it only between operators.
///
/// A program whose shapes repeat keeps its plans for good, and pays nothing.
class LibraryMemory {
public:
  using Clock = std::chrono::steady_clock;

  /// `outside` measures the process's memory that is in no arena.
  LibraryMemory(std::function<void(Kept)> release, std::function<Bytes()> outside)
      : release_(std::move(release)), outside_(std::move(outside)) {}

  /// A library has made, or found, a plan for the shapes that `signature` stands for.
  void note_plan(std::uint64_t signature, bool is_pressed);

  /// Costs little unless it is time to measure again.
  void check_growth(Clock::time_point now, bool is_pressed);

  void release(Kept kept);

private:
  std::function<void(Kept)> release_;
  std::function<Bytes()> outside_;
  Mutex mutex_{Rank::kRuntime};
  std::unordered_set<std::uint64_t> seen_;
  std::size_t new_plans_ = 0;
  Bytes lowest_ = SIZE_MAX; ///< since the last release
  Clock::time_point next_check_{};
};

} // namespace elbowroom
