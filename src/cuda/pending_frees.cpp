#include "cuda/pending_frees.hpp"

#include <algorithm>

namespace elbowroom {
namespace {

/// Streams finish in order, so past a few blocks that are not ready the rest are unlikely to be.
constexpr int kMostNotReady = 4;

} // namespace

void PendingFrees::note_use(Address block, Stream stream) {
  const std::lock_guard lock(mutex_);
  std::vector<Stream>& streams = users_[block];
  if (std::find(streams.begin(), streams.end(), stream) == streams.end())
    streams.push_back(stream);
}

/// A stream whose event cannot be recorded is tried again later.
void PendingFrees::record(Held& held) {
  std::erase_if(held.streams, [&](const Stream& stream) {
    cuda::Event event(*stream.context);
    if (!event.record(stream.handle))
      return false;
    held.events.push_back(std::move(event));
    return true;
  });
}

bool PendingFrees::hold_back(Address block) {
  const std::lock_guard lock(mutex_);
  auto users = users_.extract(block);
  if (!users && freezes_ == 0)
    return false;
  held_.push_back({block, users ? std::move(users.mapped()) : std::vector<Stream>()});
  ++held_count_;
  if (freezes_ == 0)
    record(held_.back());
  return true;
}

bool PendingFrees::is_done(Held& held, bool may_wait) {
  record(held);
  std::erase_if(held.events, [&](const cuda::Event& event) {
    return may_wait ? event.wait() : event.has_passed();
  });
  return held.streams.empty() && held.events.empty();
}

void PendingFrees::reap(bool may_wait) {
  if (is_empty()) [[likely]]
    return;
  const std::lock_guard lock(mutex_);
  int not_ready = 0;
  for (auto held = held_.begin();
       freezes_ == 0 && held != held_.end() && (may_wait || not_ready < kMostNotReady);) {
    if (is_done(*held, may_wait)) {
      free_(held->block);
      held = held_.erase(held);
      --held_count_;
    } else {
      ++not_ready;
      ++held;
    }
  }
}

void PendingFrees::freeze() {
  const std::lock_guard lock(mutex_);
  ++freezes_;
}

void PendingFrees::thaw() {
  const std::lock_guard lock(mutex_);
  --freezes_;
}

} // namespace elbowroom
