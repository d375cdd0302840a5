#pragma once

#include "cuda/context.hpp"
#include "cuda/work_order.hpp"

#include <atomic>
#include <deque>
#include <memory>
#include <unordered_map>
#include <vector>

namespace elbowroom::cuda {

/// Knows which queued work may still use each page of a GPU, and waits for just that.
///
/// Uses carry a ticket, from a counter that advances at each event and each drain. So an event
/// covers every use on its stream with a ticket no later than its own.
class Streams final : public WorkOrder {
public:
  explicit Streams(Context& context) : context_(context) {}

  [[nodiscard]] StreamId id_of(void* stream) override;
  void note_use(AddressRange span, StreamId stream_id) override;
  void note_unknown_work() override;
  void mark(StreamId stream_id) override;
  [[nodiscard]] bool is_following() const override { return is_following_; }
  [[nodiscard]] bool drain() override;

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

  /// A stream id that the page is still waiting for, and until when. `kNoStream` stands for all work.
  [[nodiscard]] std::optional<std::pair<StreamId, Ticket>> next_wait(Address page) const;
  void pass(Timeline& timeline, Ticket ticket);

  Context& context_;
  mutable std::mutex mutex_;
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
