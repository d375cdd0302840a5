#include "runtime/library_memory.hpp"

#include <algorithm>

namespace elbowroom {
namespace {

using namespace std::chrono_literals;

/// A plan for a convolution keeps 50 to 100 KiB.
constexpr std::size_t kMostNewPlans = 256;
constexpr Bytes kMostGrowth = 64 * kMiB;
constexpr std::size_t kTighterWhenPressed = 4;
constexpr std::size_t kMostSeen = 8192;
constexpr auto kBetweenChecks = 100ms;

std::size_t tightened(std::size_t limit, bool is_pressed) {
  return is_pressed ? limit / kTighterWhenPressed : limit;
}

} // namespace

void LibraryMemory::note_plan(std::uint64_t signature, bool is_pressed) {
  std::unique_lock lock(mutex_);
  if (seen_.size() == kMostSeen)
    seen_.clear();
  if (!seen_.insert(signature).second || ++new_plans_ < tightened(kMostNewPlans, is_pressed))
    return;
  lock.unlock();
  release(Kept::kPlansToo);
}

void LibraryMemory::check_growth(Clock::time_point now, bool is_pressed) {
  std::unique_lock lock(mutex_);
  if (now < next_check_)
    return;
  next_check_ = now + kBetweenChecks;
  const Bytes size = outside_();
  lowest_ = std::min(lowest_, size);
  if (size - lowest_ < tightened(kMostGrowth, is_pressed))
    return;
  lock.unlock();
  release(Kept::kFreeMemory);
}

void LibraryMemory::release(Kept kept) {
  release_(kept);
  const std::lock_guard lock(mutex_);
  lowest_ = outside_();
  if (kept == Kept::kPlansToo)
    new_plans_ = 0;
}

} // namespace elbowroom
