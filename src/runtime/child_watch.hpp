#pragma once

#include "base/mutex.hpp"
#include "os/child_memory.hpp"

#include <chrono>

namespace elbowroom {

/// The most that child processes have held, sampled by whichever thread asks. Thread-safe.
class ChildWatch {
public:
  using Clock = std::chrono::steady_clock;

  /// Samples if that is due, and says whether the children's memory has changed by much.
  [[nodiscard]] bool look(Clock::time_point now);

  [[nodiscard]] ChildMemory::Reading peak();

private:
  Mutex mutex_{Rank::kRuntime};
  ChildMemory memory_;
  ChildMemory::Reading peak_;
  Bytes reported_ = 0;
  Clock::time_point next_;
  Clock::duration spent_{};
};

} // namespace elbowroom
