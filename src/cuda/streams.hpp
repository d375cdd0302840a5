#pragma once

#include "base/mutex.hpp"
#include "cuda/context.hpp"
#include "heap/stream_id.hpp"

#include <atomic>
#include <deque>
#include <memory>
#include <unordered_map>
#include <vector>

namespace elbowroom::cuda {

/// Knows which queued work may still use each page of a GPU, and waits for just that.
///
/// Uses carry a ticket, from a counter that advances at each event and each drain. So an event
/// covers every use on its stream with a ticket no later than its own. Thread-safe.
class Streams {
public:
  explicit Streams(Context& context) : context_(context) {}

  [[nodiscard]] StreamId id_of(void* stream);

  /// Work that is already queued on `stream_id` may use `span`.
  void note_use(AddressRange span, StreamId stream_id);

  /// Work that is already queued, on any stream, may use any page.
  void note_unknown_work();

  /// Lets a later wait for what has been noted on `stream_id` end here, and not at the end of all
  /// work. Only a thread that is using the stream knows that it still exists, and may call this.
  void mark(StreamId stream_id);

  /// Whether any page has had to be waited for. Until then uses are not told apart, and cost next
  /// to nothing.
  [[nodiscard]] bool is_following() const { return is_following_; }

  /// Waits for all the work that is queued.
  [[nodiscard]] bool drain();

  /// Nothing new may be queued on the page meanwhile.
  [[nodiscard]] bool wait_for(Address page);

  /// Zero if the page is known to be idle. Otherwise, the lower the sooner it will be.
  [[nodiscard]] std::uint64_t busy_until(Address page) const;

  /// Another GPU's work can reach these pages. It outlives this.
  void add_peer(Context& peer);

private:
  using Ticket = std::uint64_t;

  struct Mark {
    Ticket ticket;
    std::shared_ptr<Event> event;
  };

  struct Timeline {
    void* stream;
    Ticket last_use = 0;
    Ticket done = 0;
    std::deque<Mark> marks{};
  };

  struct Use {
    std::uint64_t stream_ids = 0; ///< a bit for each
    Ticket ticket = 0;
  };

  /// A stream that the page is still waiting for, and until when. `kNoStream` stands for all
  /// work.
  [[nodiscard]] std::optional<std::pair<StreamId, Ticket>> next_wait(Address page) const;
  void pass(Timeline& timeline, Ticket ticket);

  Context& context_;
  mutable Mutex mutex_;
  std::unordered_map<void*, StreamId> stream_ids_;
  std::deque<Timeline> timelines_; ///< stream id 1 is first
  std::unordered_map<Address, Use> uses_;
  std::vector<std::shared_ptr<Event>> spare_events_;
  std::vector<Context*> peers_;
  Ticket ticket_ = 1;
  Ticket unknown_work_ = 0;
  Ticket drained_ = 0;
  std::atomic<bool> is_following_ = false;
};

} // namespace elbowroom::cuda
