#pragma once

#include "core/arena.hpp"

#include <memory>

namespace elbowroom {

/// A thread's place at one arena.
struct ArenaThread {
  Arena* arena;
  ThreadState* thread;
};

/// Such as `convolution at train.py:41`, for this thread.
[[nodiscard]] std::string with_line(const char* name, const Arena& arena);

/// An operator has reached the top of the ladder.
class DoesNotFit : public OutOfMemory {
public:
  DoesNotFit(const char* name, const Shortage& shortage, Arena& arena);

  [[nodiscard]] const Shortage& shortage() const { return *shortage_; }

private:
  std::shared_ptr<const Shortage> shortage_; ///< an exception's copy must not throw
};

/// Runs an operator that may use any of several arenas. Throws `DoesNotFit`, or whatever the
/// operator throws.
///
/// One that does not fit climbs a ladder: reuse cached pages, evict, collect garbage, wait to run
/// alone, and only then fail. The first two happen inside an allocation. For the others it is
/// unwound to here, because kernels hold locks while they allocate.
///
/// Every thread has its seats in one order, so that two never wait for each other's turn. The
/// operator may add a seat, when it is the first to use a device.
///
/// With `has_other_way`, no garbage is collected for an operator that could not fit anyway.
void run_with_retries(const std::vector<ArenaThread>& seats, Operation& operation, bool has_other_way = false);

} // namespace elbowroom
