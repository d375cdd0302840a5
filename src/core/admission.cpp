// What an arena does around one attempt at an operator.

#include "core/arena.hpp"

namespace elbowroom {

bool Arena::begin(ThreadState& thread, Operation& operation, bool is_retry) {
  thread.operation = &operation;
  thread.blocks_made = 0;
  if (!is_retry && !allocator_.is_tight() && !is_gpu()) [[likely]]
    return true;
  if (!needs_admission(thread) && !is_retry)
    return true;
  Lock lock(ledger_.mutex);
  // An operator that cannot be unwound to wait for the others waits for them first.
  const bool alone = is_retry || (!operation.repeatable() && ledger_.live() > ledger_.limit / 2);
  wait_for_turn(lock, alone);
  running_alone_ = alone ? &thread : nullptr;
  return admit(lock, thread, false);
}

void Arena::list_operands(ThreadState& thread) const {
  thread.operands.clear();
  thread.operation->list_operands(thread.operands);
  std::erase_if(thread.operands, [&](const Operand& operand) { return !may_hold(operand); });
}

/// On the host, an operator on small resident blocks takes no lock. Should one be evicted under it,
/// its bytes are still at its address.
bool Arena::needs_admission(ThreadState& thread) {
  list_operands(thread);
  if (is_gpu())
    return !thread.operands.empty() || has_unlisted_storage(thread);
  bool needs = allocator_.settings().evict_always || allocator_.settings().pins_always;
  bool has_foreign = false;
  for (const Operand& operand : thread.operands) {
    const Address address = operand.span.begin;
    has_foreign = has_foreign || !addresses().contains(address);
    needs = needs || !slab_zone_.contains(address) || !touch_if_resident(address);
  }
  if (has_foreign)
    thread.operation->offer_storages();
  return needs || has_unlisted_storage(thread);
}

/// Operands leave out an `out=` tensor that is empty for now, and a sparse one that cannot fit.
bool Arena::has_unlisted_storage(ThreadState& thread) const {
  if (!allocator_.has_recipes())
    return false;
  std::vector<StorageAccess>& storages = thread.draft.accesses;
  storages.clear();
  thread.operation->list_storages(storages);
  return std::ranges::any_of(
      storages, [&](const StorageAccess& access) { return is_in_large_block(access.span.begin); });
}

void Arena::wait_for_turn(Lock& lock, bool alone) {
  const auto is_my_turn = [&] {
    return alone ? allocator_.running().empty()
                 : running_alone_ == nullptr && waiting_to_run_alone_ == 0;
  };
  waiting_to_run_alone_ += alone ? 1 : 0;
  while (!is_my_turn()) {
    lock.unlock();
    language_.let_others_run([&] {
      Lock inner(ledger_.mutex);
      ledger_.changed.wait(inner, is_my_turn);
    });
    lock.lock();
  }
  waiting_to_run_alone_ -= alone ? 1 : 0;
}

bool Arena::admit(Lock& lock, ThreadState& thread, bool is_late) {
  thread.is_admitted = true;
  allocator_.running().push_back(&thread);
  allocator_.pager().enter();
  if (is_gpu()) {
    leave_conservative_mode();
    if (ledger_.freezes != 0)
      return admit_while_frozen(thread, thread.operands);
    if (!allocator_.is_tight())
      return true;
  }
  if (is_late)
    recomputer_.join_late(thread);
  else if (!recomputer_.prepare(lock, thread))
    return false;
  ledger_.table.advance();
  allocator_.pin(thread);
  note_need(thread);
  std::vector<Operand>& used = thread.draft.replay_operands;
  if (!used.empty())
    used.insert(used.begin(), thread.operands.begin(), thread.operands.end());
  if (const auto uses = thread.pins.uses(ledger_, used.empty() ? thread.operands : used);
      !uses.empty())
    thread.time = ledger_.history.begin(thread.operation->id(), uses);
  if (!allocator_.bring_in(lock, thread) && !allocator_.may_overdraw(thread))
    return false;
  allocator_.pager().nudge();
  recomputer_.start_clock(thread);
  return true;
}

void Arena::dismiss(ThreadState& thread, const Operation& operation, bool succeeded) {
  recomputer_.describe(thread, operation, succeeded);
  thread.results.clear();
  if (succeeded && (thread.time != 0 || (is_gpu() && thread.stream_id != kNoStream)))
    operation.list_results(thread.results);
  const StreamId stream_id = is_gpu() && ledger_.order->is_following() ? current_stream_id(thread) : kNoStream;

  Lock lock(ledger_.mutex);
  Pager& pager = allocator_.pager();
  Pins& pins = thread.pins;
  if (is_gpu())
    note_queued_work(thread, stream_id);
  if (is_gpu() && succeeded && thread.shortage)
    note_smaller_workspace(operation);
  if (thread.time != 0) {
    ledger_.history.finish(thread.time, pins.uses(ledger_, thread.results),
                           pins.operand_bytes() +
                               std::max(pins.peak_made_bytes(), thread.draft.replay_need));
    pager.planner().observe_operator(pins.peak_made_bytes());
  }
  recomputer_.finish(lock, thread);
  pins.release(ledger_);
  thread.is_admitted = thread.has_pins = false;
  thread.time = 0;
  thread.stream_id = kNoStream;
  std::erase(allocator_.running(), &thread);
  if (running_alone_ == &thread)
    running_alone_ = nullptr;
  ledger_.changed.notify_all();
  pager.planner().expire();
  if (allocator_.settings().evict_always && ledger_.freezes == 0)
    pager.evict_everything(lock);
  if (allocator_.settings().drop_always)
    pager.dropper().drop_all(lock);
  pager.nudge();
  pager.leave(lock);
}

void Arena::collect_as_paced() {
  Lock lock(ledger_.mutex);
  if (!allocator_.take_collection_due())
    return;
  const Collection kind = allocator_.pacer().choose(ledger_.live(), ledger_.limit,
                                                    std::chrono::steady_clock::now() - started_);
  // A finalizer's operators would be captured too.
  if (ledger_.freezes != 0)
    return;
  lock.unlock();
  collect(kind);
}

void Arena::collect(Collection kind) {
  const auto observe = [&] {
    const Lock lock(ledger_.mutex);
    return std::pair(ledger_.live(), std::chrono::steady_clock::now() - started_);
  };
  const auto [live_before, start] = observe();
  const bool collected = language_.collect(kind);
  const auto [live_after, end] = observe();

  const Lock lock(ledger_.mutex);
  ledger_.totals.collections += collected ? 1 : 0;
  allocator_.pacer().record({kind, live_before, live_after, start, end}, ledger_.limit);
}

} // namespace elbowroom
