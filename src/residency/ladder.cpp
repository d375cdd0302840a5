// How an arena runs an operator, and what it tries when that does not fit.

#include "residency/arena.hpp"

namespace elbowroom {

void Arena::run(ThreadState& thread, Operation& operation) {
  if (allocator_.is_collection_due()) [[unlikely]]
    collect_if_due();

  bool started = false;
  if (try_once(thread, operation, false, started)) [[likely]]
    return;

  // Trying again alone is cheap, and enough if other threads were in the way.
  for (const Collection kind : {Collection::kYoung, Collection::kForced}) {
    if (started && !operation.repeatable())
      break;
    if (std::exchange(started, false))
      operation.rewind();
    collect(kind);
    if (try_once(thread, operation, true, started))
      return;
  }
  if (started && operation.repeatable())
    operation.rewind();
  const Shortage shortage = thread.shortage.value_or(Shortage{});
  const SourceLine* const line = language_.origin().line;
  throw OutOfMemory(
      shortage.describe(operation.name() + (line != nullptr ? " at " + line->brief() : "")),
      shortage.request);
}

/// False, with `thread.shortage` set, if it ran short of memory.
bool Arena::try_once(ThreadState& thread, Operation& operation, bool is_retry, bool& started) {
  thread.operation = &operation;
  thread.shortage.reset();
  thread.blocks_made = 0;
  try {
    if ((is_retry || allocator_.is_tight()) && (needs_admission(thread) || is_retry)) {
      Lock lock(ledger_.mutex);
      // An operator that cannot be unwound to wait for the others waits for them first.
      const bool alone =
          is_retry || (!operation.repeatable() && ledger_.live() > ledger_.limit / 2);
      wait_for_turn(lock, alone);
      running_alone_ = alone ? &thread : nullptr;
      if (!admit(lock, thread)) {
        lock.unlock();
        dismiss(thread, false);
        return false;
      }
    }
    started = true;
    operation.attempt();
  } catch (...) {
    // A kernel may have turned the allocator's exception into one of its own.
    dismiss(thread, false);
    if (!thread.shortage)
      throw;
    return false;
  }
  dismiss(thread, true);
  return true;
}

/// An operator on small resident blocks takes no lock. Should one be evicted under it, its bytes
/// are still at its address.
bool Arena::needs_admission(ThreadState& thread) {
  thread.operands.clear();
  thread.operation->list_operands(thread.operands);
  bool needs = allocator_.settings().evict_always;
  bool has_foreign = false;
  for (const Operand& operand : thread.operands) {
    const Address address = operand.span.begin;
    has_foreign = has_foreign || !addresses().contains(address);
    needs = needs || !slab_zone_.contains(address) || !touch_if_resident(address);
  }
  if (has_foreign)
    thread.operation->offer_storages();
  return needs;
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

bool Arena::admit(Lock& lock, ThreadState& thread) {
  thread.is_admitted = true;
  allocator_.running().push_back(&thread);
  allocator_.pager().enter();
  ledger_.table.advance();
  thread.pins.pin_operands(ledger_, thread.operands);
  note_need(thread);
  if (const auto uses = thread.pins.uses(ledger_, thread.operands); !uses.empty())
    thread.time = ledger_.history.begin(thread.operation->id(), uses);
  if (!allocator_.bring_in(lock, thread))
    return false;
  allocator_.pager().nudge();
  return true;
}

void Arena::dismiss(ThreadState& thread, bool succeeded) {
  const Operation& operation = *std::exchange(thread.operation, nullptr);
  if (!thread.is_admitted) [[likely]]
    return;
  thread.operands.clear();
  if (succeeded && thread.time != 0)
    operation.list_results(thread.operands);

  Lock lock(ledger_.mutex);
  Pager& pager = allocator_.pager();
  Pins& pins = thread.pins;
  if (thread.time != 0) {
    ledger_.history.finish(thread.time, pins.uses(ledger_, thread.operands),
                           pins.operand_bytes() + pins.peak_made_bytes());
    pager.planner().observe_operator(pins.peak_made_bytes());
  }
  pins.release(ledger_);
  thread.is_admitted = false;
  thread.time = 0;
  std::erase(allocator_.running(), &thread);
  if (running_alone_ == &thread)
    running_alone_ = nullptr;
  ledger_.changed.notify_all();
  pager.planner().expire();
  if (allocator_.settings().evict_always)
    pager.evict_everything(lock);
  pager.nudge();
  pager.leave(lock);
}

void Arena::collect_if_due() {
  Lock lock(ledger_.mutex);
  if (!allocator_.take_collection_due())
    return;
  const Collection kind = allocator_.pacer().choose(ledger_.live(), ledger_.limit,
                                                    std::chrono::steady_clock::now() - started_);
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
