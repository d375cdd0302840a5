#include "runtime/child_watch.hpp"

#include <algorithm>

namespace elbowroom {
namespace {

using namespace std::chrono_literals;

constexpr auto kChildWatchPeriod = 100ms;

/// Reading a child's page tables takes milliseconds. Past this allowance, it gets one part in this
/// many of the time.
constexpr auto kAllowance = 100ms;
constexpr int kShare = 400;

constexpr Bytes kLargeChange = 32 * kMiB;

} // namespace

bool ChildWatch::look(Clock::time_point now) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || now < next_)
    return false;
  const ChildMemory::Reading reading = memory_.read();
  const Clock::duration taken = Clock::now() - now;
  spent_ += reading.count != 0 ? taken : 0s;
  next_ =
      now + kChildWatchPeriod + (spent_ > kAllowance || reading.count == 0 ? taken * kShare : 0s);
  if (reading.size > peak_.size)
    peak_ = reading;
  if (beyond(reading.size, reported_) + beyond(reported_, reading.size) < kLargeChange)
    return false;
  reported_ = reading.size;
  return true;
}

ChildMemory::Reading ChildWatch::peak() {
  const std::lock_guard lock(mutex_);
  return peak_;
}

} // namespace elbowroom
