#include "policy/collection_pacer.hpp"

#include <algorithm>
#include <utility>

namespace elbowroom {
namespace {

constexpr Bytes kFirstFullMark = 384 * kMiB;

/// Garbage below an earlier peak sets no new height, so also look after this much allocation.
constexpr Bytes kRoutineInterval = 4 * kGiB;

/// Routine full collections take at most one part in this many of the time.
constexpr double kRoutineShare = 200;

Bytes stride(Bytes limit) {
  return std::clamp(limit / 8, 4 * kMiB, 128 * kMiB);
}

} // namespace

bool CollectionPacer::note_allocation(Bytes size, Bytes live, Bytes limit) {
  allocated_ += size;
  height_ = std::max(height_, live);
  return live >= std::min(young_floor_ + stride(limit), full_mark(limit)) ||
         allocated_ >= kRoutineInterval;
}

Bytes CollectionPacer::full_mark(Bytes limit) const {
  const Bytes mark = kFirstFullMark + (full_was_fruitful_ ? full_floor_ * 3 / 2 : full_floor_ * 8);
  // Garbage should not be spilled: collect on the way up to the limit.
  const Bytes nearly_full = limit - stride(limit) / 2;
  return full_floor_ + stride(limit) < nearly_full ? std::min(mark, nearly_full) : mark;
}

Collection CollectionPacer::choose(Bytes live, Bytes limit, Seconds now) const {
  return std::max(live, height_) >= full_mark(limit) || now >= next_routine_full_
             ? Collection::kFull
             : Collection::kYoung;
}

void CollectionPacer::record(const Outcome& outcome, Bytes limit) {
  const Bytes freed = outcome.live_before - std::min(outcome.live_before, outcome.live_after);
  const bool fruitful = freed >= stride(limit) / 4;
  const Bytes height = std::max(std::exchange(height_, 0), outcome.live_after);
  allocated_ = 0;
  young_floor_ = fruitful ? outcome.live_after : std::max(young_floor_, height);
  if (outcome.kind == Collection::kYoung)
    return;
  full_floor_ = fruitful ? outcome.live_after : std::max(full_floor_, height);
  full_was_fruitful_ = fruitful;
  next_routine_full_ = outcome.end + (outcome.end - outcome.start) * kRoutineShare;
}

} // namespace elbowroom
