// What an arena on a GPU does about work that has yet to run: its own operators', untracked kernels' and
// a graph's.

#include "core/arena.hpp"
#include "base/sizes.hpp"
#include "core/visit.hpp"

namespace elbowroom {

Address Arena::allocate_on(ThreadState& thread, Bytes size, void* stream) {
  thread.stream_id = ledger_.order->id_of(stream);
  return allocate_slowly(thread, size);
}

void Arena::add_operands(ThreadState& thread, std::span<const Operand> operands) {
  const auto is_new = [&](const Operand& operand) {
    return may_hold(operand) && std::ranges::none_of(thread.operands, [&](const Operand& listed) {
             return listed.span.begin <= operand.span.begin && operand.span.end <= listed.span.end;
           });
  };
  if (std::ranges::none_of(operands, is_new))
    return;
  Visit visit(ledger_, allocator_.pager());
  const std::size_t listed = thread.operands.size();
  for (const Operand& operand : operands) {
    // What the operator has made cannot move, and must not come to count as named.
    const Block* const block = is_new(operand) ? ledger_.table.find(operand.span) : nullptr;
    if (block != nullptr && block->anchor != Anchor::kUntilNamed)
      thread.operands.push_back(operand);
  }
  const auto added = std::span(thread.operands).subspan(listed);
  bool fits = true;
  if (added.empty())
    return;
  if (!thread.is_admitted) {
    fits = admit(visit.lock, thread, true);
  } else if (ledger_.freezes != 0) {
    fits = admit_while_frozen(thread, added);
  } else if (thread.has_pins) {
    thread.pins.pin_operands(ledger_, added);
    fits = allocator_.bring_in(visit.lock, thread);
  }
  if (!fits)
    throw OutOfMemory(thread.shortage.value_or(Shortage{}).describe(thread.operation->name()), 0,
                      this);
}

/// Asking for the stream may start a device that the operator has not touched.
StreamId Arena::current_stream_id(const ThreadState& thread) const {
  return thread.operands.empty() && thread.stream_id == kNoStream
             ? kNoStream
             : ledger_.order->id_of(allocator_.settings().current_stream());
}

/// `stream_id` is `kNoStream` if uses are not being told apart.
void Arena::note_queued_work(ThreadState& thread, StreamId stream_id) {
  WorkOrder& order = *ledger_.order;
  const bool is_followed = stream_id != kNoStream && ledger_.freezes == 0;
  for (const Operand& result : thread.results) {
    Block* const block = may_hold(result) ? ledger_.table.find(result.span) : nullptr;
    if (block == nullptr || block->anchor != Anchor::kUntilNamed)
      continue;
    set_anchor(ledger_, *block, Anchor::kNone);
    if (is_followed)
      order.note_use(block->range, stream_id);
  }
  if (!is_followed) {
    if (!thread.operands.empty() || !thread.results.empty())
      order.note_unknown_work();
    return;
  }
  for (const Operand& operand : thread.operands)
    order.note_use(operand.span, stream_id);
  order.mark(stream_id);
}

void Arena::note_smaller_workspace(const Operation& operation) {
  ++ledger_.totals.smaller_workspaces;
  if (std::find(squeezed_.begin(), squeezed_.end(), operation.name()) != squeezed_.end())
    return;
  squeezed_.emplace_back(operation.name());
  allocator_.settings().notify(squeezed_.back() + " goes on with a smaller workspace on " +
                               allocator_.settings().gpu + ", which may change its last bits");
}

std::vector<std::string> Arena::squeezed_operators() {
  const Lock lock(ledger_.mutex);
  return squeezed_;
}

/// Transfers that are under way took no account of untracked kernels.
void Arena::enter_conservative_mode(Lock& lock) {
  if (std::exchange(ledger_.is_conservative, true))
    return;
  allocator_.pager().pause(lock);
  allocator_.pager().resume();
}

void Arena::leave_conservative_mode() {
  if (ledger_.is_conservative && ledger_.why_untracked.empty()) {
    ledger_.is_conservative = false;
    ledger_.order->note_unknown_work();
  }
}

/// Brings back the spilled pages that `is_wanted`, if they fit beside all that is in use.
/// Returns the size of those that stay out.
Bytes Arena::recall(Lock& lock, const std::function<bool(const Page&)>& is_wanted) {
  std::vector<Page*> pages;
  ledger_.table.for_all([&](Page& page, const Block& /*block*/) {
    if (page.is(PageState::kSpilled) && (pages.empty() || pages.back() != &page) && is_wanted(page))
      pages.push_back(&page);
  });
  const Bytes size = pages.size() * kPageSize;
  return ledger_.freezes == 0 && size <= ledger_.room() && allocator_.pager().bring_in(lock, pages)
             ? 0
             : size;
}

void Arena::expect_untracked(Lock& lock, const std::string& cause) {
  if (!ledger_.why_untracked.empty())
    return;
  ledger_.why_untracked = cause;
  ledger_.keeps_recipes = false;
  allocator_.pager().dropper().pause();
  enter_conservative_mode(lock);
  SpillTier* const tier = allocator_.pager().mover().tier();
  if (tier == nullptr || !tier->may_unmap())
    return;
  tier->stop_unmapping(cause);
  if (const Bytes out =
          recall(lock, [&](const Page& page) { return tier->is_unmapped(page.range); }))
    allocator_.settings().notify(
        cause + ", and " + format_size(out) + " of " + allocator_.settings().gpu +
        " is spilled where no kernel can reach it. One that tries will end in an illegal memory "
        "access; raise --budget if that happens");
}

void Arena::expect_untracked(const std::string& cause) {
  Visit visit(ledger_, allocator_.pager());
  expect_untracked(visit.lock, cause);
}

void Arena::recall_dropped() {
  if (!allocator_.settings().recompute)
    return;
  recomputer_.stop_dropping();
  const Lock lock(ledger_.mutex);
  const Bytes out = ledger_.totals.dropped;
  allocator_.settings().notify(
      "nothing more is recomputed on " + allocator_.settings().gpu + ", since " +
      ledger_.why_untracked +
      (out == 0 ? ""
                : ". " + format_size(out) +
                      " is dropped where no kernel can reach it, and one that tries will end in "
                      "an illegal memory access; raise --budget if that happens"));
}

void Arena::freeze(bool may_wait) {
  Visit visit(ledger_, allocator_.pager());
  const bool may_move = may_wait && ledger_.freezes == 0;
  // Without leave to wait, it is frozen already for what follows.
  ledger_.freezes += may_move ? 0 : 1;
  expect_untracked(visit.lock, kGraphsAreUntracked);
  // Nothing says what the graph will use, or how much it will make. If not all fits, each gets
  // half.
  if (may_move && recall(visit.lock, [](const Page&) { return true; }) != 0)
    (void)allocator_.pager().make_room(visit.lock, beyond(ledger_.limit, ledger_.immovable()) / 2);
  ledger_.freezes += may_move ? 1 : 0;
  allocator_.pager().pause(visit.lock);
  // The graph's pool will need the room, and no page can be given back later.
  if (may_move && ledger_.order->drain())
    ledger_.heap.cache().trim_to(0);
  ledger_.note_pages();
}

void Arena::thaw() {
  const Lock lock(ledger_.mutex);
  --ledger_.freezes;
  allocator_.pager().resume();
}

/// The pins are for another thread's operator, which may outlast the capture.
bool Arena::admit_while_frozen(ThreadState& thread, std::span<const Operand> operands) {
  thread.has_pins = true;
  thread.pins.pin_operands(ledger_, operands);
  // The graph may write an operand, and no recipe would see it.
  const auto is_needed = [&](const Operand& operand) {
    const Block* const block = ledger_.table.find(operand.span);
    return block != nullptr && block->value != nullptr && block->value->needs != 0;
  };
  if (std::ranges::any_of(operands, is_needed) ||
      !std::ranges::all_of(thread.pins.pages(),
                           [](const Page* page) { return page->is(PageState::kResident); })) {
    thread.shortage = allocator_.measure_shortage(thread.pins, 0);
    return false;
  }
  if (allocator_.settings().is_capturing())
    for (const Operand& operand : operands)
      if (Block* const block = ledger_.table.find(operand.span))
        set_anchor(ledger_, *block, Anchor::kForLife);
  return true;
}

void Arena::stop_threads() {
  Lock lock(ledger_.mutex);
  allocator_.pager().stop_threads(lock);
}

Bytes Arena::largest_request() {
  const Lock lock(ledger_.mutex);
  if (allocator_.pager().mover().tier() == nullptr || ledger_.freezes != 0)
    return ledger_.room();
  return std::max(ledger_.room(), beyond(ledger_.limit, ledger_.pinned + ledger_.immovable()));
}

} // namespace elbowroom
