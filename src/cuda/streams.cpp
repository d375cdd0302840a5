#include "cuda/streams.hpp"

#include <algorithm>
#include <bit>

namespace elbowroom::cuda {
namespace {

constexpr StreamId kStreamsWithBits = 64;

} // namespace

StreamId Streams::id_of(void* stream) {
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] =
      stream_ids_.try_emplace(stream, static_cast<StreamId>(stream_ids_.size() + 1));
  if (is_new)
    timelines_.push_back({stream});
  return entry->second;
}

void Streams::note_use(AddressRange span, StreamId stream_id) {
  const std::lock_guard lock(mutex_);
  if (!is_following_ || stream_id >= kStreamsWithBits) {
    unknown_work_ = ticket_;
    return;
  }
  timelines_[stream_id - 1].last_use = ticket_;
  for (Address page = round_down(span.begin, kPageSize); page < span.end; page += kPageSize) {
    Use& use = uses_[page];
    use = {use.stream_ids | std::uint64_t{1} << stream_id, ticket_};
  }
}

void Streams::note_unknown_work() {
  const std::lock_guard lock(mutex_);
  unknown_work_ = ticket_;
}

void Streams::pass(Timeline& timeline, Ticket ticket) {
  timeline.done = std::max(timeline.done, ticket);
  for (; !timeline.marks.empty() && timeline.marks.front().ticket <= ticket;
       timeline.marks.pop_front())
    spare_events_.push_back(std::move(timeline.marks.front().event));
}

/// If an event cannot be recorded, a wait drains the GPU instead.
void Streams::mark(StreamId stream_id) {
  if (!is_following_)
    return;
  const std::lock_guard lock(mutex_);
  Timeline& timeline = timelines_[stream_id - 1];
  if (timeline.last_use <= (timeline.marks.empty() ? timeline.done : timeline.marks.back().ticket))
    return;
  while (!timeline.marks.empty() && timeline.marks.front().event->has_passed())
    pass(timeline, timeline.marks.front().ticket);
  // One that is still being waited for is not recorded again.
  while (!spare_events_.empty() && spare_events_.back().use_count() > 1)
    spare_events_.pop_back();
  if (spare_events_.empty())
    spare_events_.push_back(std::make_shared<Event>(context_));
  if (!spare_events_.back()->record(timeline.stream))
    return;
  timeline.marks.push_back({ticket_++, std::move(spare_events_.back())});
  spare_events_.pop_back();
}

bool Streams::drain() {
  std::unique_lock lock(mutex_);
  const Ticket ticket = ticket_++;
  std::vector<Context*> contexts = peers_;
  contexts.push_back(&context_);
  lock.unlock();
  for (Context* context : contexts)
    if (!CUDA_TRY(*context, cuCtxSynchronize))
      return false;
  lock.lock();
  drained_ = std::max(drained_, ticket);
  for (Timeline& timeline : timelines_)
    pass(timeline, ticket);
  return true;
}

std::optional<std::pair<StreamId, Streams::Ticket>> Streams::next_wait(Address page) const {
  if (unknown_work_ > drained_)
    return std::pair(kNoStream, unknown_work_);
  const auto use = uses_.find(page);
  if (use == uses_.end())
    return std::nullopt;
  for (std::uint64_t stream_ids = use->second.stream_ids; stream_ids != 0;
       stream_ids &= stream_ids - 1) {
    const auto stream_id = static_cast<StreamId>(std::countr_zero(stream_ids));
    const Timeline& timeline = timelines_[stream_id - 1];
    if (const Ticket ticket = std::min(use->second.ticket, timeline.last_use);
        ticket > timeline.done)
      return std::pair(stream_id, ticket);
  }
  return std::nullopt;
}

bool Streams::wait_for(Address page) {
  std::unique_lock lock(mutex_);
  while (const auto wait = next_wait(page)) {
    is_following_ = true;
    const Ticket ticket = wait->second;
    Timeline* const timeline = wait->first != kNoStream ? &timelines_[wait->first - 1] : nullptr;
    if (timeline == nullptr || timeline->marks.empty() || timeline->marks.back().ticket < ticket) {
      lock.unlock();
      if (!drain())
        return false;
      lock.lock();
      break;
    }
    const Mark mark = *std::partition_point(timeline->marks.begin(), timeline->marks.end(),
                                            [&](const Mark& each) { return each.ticket < ticket; });
    lock.unlock();
    if (!mark.event->wait())
      return false;
    lock.lock();
    pass(*timeline, mark.ticket);
  }
  uses_.erase(page);
  return true;
}

std::uint64_t Streams::busy_until(Address page) const {
  const std::lock_guard lock(mutex_);
  const auto wait = next_wait(page);
  return wait ? wait->second : 0;
}

void Streams::add_peer(Context& peer) {
  const std::lock_guard lock(mutex_);
  if (std::find(peers_.begin(), peers_.end(), &peer) == peers_.end())
    peers_.push_back(&peer);
}

} // namespace elbowroom::cuda
