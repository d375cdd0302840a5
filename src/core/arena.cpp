// Blocks, budget and fork. Operators are in admission.cpp, pointers that leave in exposure.cpp, who
// made what in accounts.cpp, arrays in arrays.cpp, and what only a GPU needs in queued_work.cpp.

#include "core/arena.hpp"

#include "base/sizes.hpp"
#include "core/visit.hpp"

#include <cstdio>

namespace elbowroom {

Arena::Arena(PageBackend& pages, SpillTier* tier, HostLanguage& language, ArenaSettings settings)
    : ledger_(pages, settings.address_space), slab_zone_(ledger_.heap.addresses(Zone::kSlabs)),
      language_(language), allocator_(ledger_, tier, language, std::move(settings)),
      recomputer_(ledger_, allocator_) {}

OutOfMemory Arena::refusal(const ThreadState& thread, Bytes size) {
  return {thread.shortage.value_or(Shortage{})
              .describe(thread.operation != nullptr ? thread.operation->name() : "an allocation"),
          size, this};
}

Address Arena::allocate_for_recipe(Lock& lock, ThreadState& thread, Bytes size) {
  Block* const block = allocator_.allocate(lock, thread, size);
  if (block == nullptr)
    throw refusal(thread, size);
  thread.pins.pin_made(ledger_, *block);
  allocator_.pager().nudge();
  return block->range.begin;
}

Address Arena::allocate_slowly(ThreadState& thread, Bytes size) {
  const bool is_small = size <= kLargestSmallBlock && !allocator_.settings().drop_always;
  const Origin origin =
      size > kLargestSmallBlock && !thread.is_replaying ? origin_of_next_block(thread) : Origin{};
  Visit visit(ledger_, allocator_.pager());
  if (ledger_.freezes != 0)
    return 0;
  if (is_gpu()) {
    ledger_.order->mark(thread.stream_id);
    // A storage that is being resized or cloned is about to be copied, undeclared.
    if (thread.operation == nullptr && !thread.is_replaying)
      enter_conservative_mode(visit.lock);
  } else if (is_small) {
    SmallBin& bin = thread.bins[size_class_of(size)];
    if (!allocator_.refill(visit.lock, thread, size_class_of(size)))
      throw refusal(thread, size);
    touch_if_resident(bin.blocks[bin.count - 1]);
    return hand_out(bin);
  }

  if (thread.is_replaying)
    return allocate_for_recipe(visit.lock, thread, size);

  // An operator that looked too small to matter, or began with memory to spare, joins in now.
  const bool is_tight = is_gpu() || allocator_.is_tight() || size > ledger_.room() / 2;
  if (thread.operation != nullptr && !thread.is_admitted && is_tight) {
    // It cannot wait here for a thread that runs alone, so it unwinds as if it had run short.
    if (thread.operation->repeatable() &&
        (running_alone_ != nullptr || waiting_to_run_alone_ > 0)) {
      thread.shortage.emplace();
      throw refusal(thread, size);
    }
    list_operands(thread);
    if (!admit(visit.lock, thread, true))
      throw refusal(thread, size);
  }
  if (thread.has_pins && thread.time == 0 && size > kLargestSmallBlock)
    thread.time = ledger_.history.begin(thread.operation->id(), {});
  if (allocator_.settings().evict_always)
    allocator_.pager().evict_everything(visit.lock);

  Block* block = allocator_.allocate(visit.lock, thread, size);
  if (block == nullptr)
    throw refusal(thread, size);
  if (thread.has_pins)
    thread.pins.pin_made(ledger_, *block);
  note_need(thread);
  watch(*block, origin);
  allocator_.pager().nudge();
  return block->range.begin;
}

void Arena::free_slowly(ThreadState& thread, Address block) {
  if (!slab_zone_.contains(block))
    return free_block(block);
  Lock lock(ledger_.mutex);
  const std::size_t size_class = ledger_.heap.slabs().size_class_at(block);
  SmallBin& bin = thread.bins[size_class];
  if (!thread.grow_bin(size_class, std::min(4 * kMiB, ledger_.limit / 128)))
    allocator_.drain(lock, bin, bin.capacity / 2);
  bin.blocks[bin.count++] = block;
}

void Arena::free_block(Address block) {
  Lock lock(ledger_.mutex);
  Block* found = ledger_.table.find(AddressRange::sized(block, 1));
  if (found == nullptr || found->range.begin != block ||
      (found->value != nullptr && !found->value->is_live))
    report_bad_free(block);
  recomputer_.free(lock, *found);
}

void Arena::report_bad_free(Address block) {
  (void)std::fprintf(stderr, "elbowroom: %p was freed twice, or never allocated\n",
                     pointer_to(block));
  std::abort();
}

void Arena::retire(ThreadState& thread) {
  Lock lock(ledger_.mutex);
  for (SmallBin& bin : thread.bins)
    allocator_.drain(lock, bin, 0);
}

bool Arena::adopt(AddressRange storage) {
  const AddressRange range = storage.narrowed(system_page_size());
  const auto is_free = [&] {
    return !range.empty() && !range.overlaps(addresses()) && ledger_.table.find(range) == nullptr;
  };
  Lock lock(ledger_.mutex);
  if (!is_free())
    return false;
  // Looking takes a millisecond or more, and most small storages are gone before it would matter.
  lock.unlock();
  const MemoryKind kind = range.size() >= 4 * kMiB ? classify(range) : MemoryKind::kUnknown;
  lock.lock();
  if (!is_free())
    return false;
  ledger_.table.add_adopted(range, kind).storage = storage.begin;
  return true;
}

void Arena::disown(Address storage, bool keeps_bytes) {
  Lock lock(ledger_.mutex);
  Block* block = ledger_.table.find(AddressRange::sized(round_up(storage, system_page_size()), 1));
  allocator_.disown(lock, *block, keeps_bytes);
}

std::pair<AddressRange, StreamId> Arena::block_at(Address address) {
  const Lock lock(ledger_.mutex);
  const Block* const block = ledger_.table.find(AddressRange::sized(address, 1));
  if (block == nullptr)
    return {};
  return {AddressRange::sized(block->storage, block->requested), block->stream_id};
}

std::optional<Shortage> Arena::try_budget(std::optional<Bytes> budget) {
  Visit visit(ledger_, allocator_.pager());
  if (ledger_.freezes == 0)
    return allocator_.set_budget(visit.lock, budget);
  return allocator_.measure_shortage({}, 0);
}

void Arena::set_budget(std::optional<Bytes> budget) {
  // What was dropped may need more at once than the new budget has, and what is spilled never does.
  const bool recalls =
      budget && *budget < this->budget() && allocator_.pager().mover().tier() != nullptr;
  if (recalls)
    recomputer_.stop_dropping();
  const bool fits = !try_budget(budget);
  if (recalls)
    recomputer_.resume_dropping();
  if (fits)
    return;
  collect(Collection::kForced);
  if (!try_budget(budget))
    return;
  unlock_if_quiescent();
  if (const auto shortage = try_budget(budget))
    throw OutOfMemory(shortage->headline("the program"), 0, this);
}

void Arena::follow_machine() {
  const Lock lock(ledger_.mutex);
  allocator_.follow_machine(0);
}

bool Arena::lend(Bytes size) {
  Visit visit(ledger_, allocator_.pager());
  return allocator_.lend(visit.lock, size, true);
}

Shortage Arena::shortage_for(Bytes size) {
  const Lock lock(ledger_.mutex);
  return allocator_.measure_shortage({}, size);
}

bool Arena::lend_spare(Bytes size) {
  Lock lock(ledger_.mutex);
  if (is_most_of(ledger_.limit, ledger_.totals.lent + size) || !allocator_.lend(lock, size, false))
    return false;
  ledger_.note_peaks();
  return true;
}

void Arena::take_back(Bytes size) {
  const Lock lock(ledger_.mutex);
  allocator_.set_lent(ledger_.totals.lent - size);
}

void Arena::set_lent(Bytes size) {
  const Lock lock(ledger_.mutex);
  allocator_.set_lent(size);
}

void Arena::trim() {
  Lock lock(ledger_.mutex);
  PageCache& cache = ledger_.heap.cache();
  // After a drain no page has to be waited for, which would have every later use followed.
  if (ledger_.freezes != 0 ||
      (is_gpu() && cache.held() > cache.in_use() && !ledger_.order->drain()))
    return;
  cache.trim_to(0);
  allocator_.follow_machine(0);
  ledger_.note_pages();
  lock.unlock();
  if (SpillTier* const tier = allocator_.pager().mover().tier())
    tier->trim();
}

Bytes Arena::recent_peak(bool resets) {
  const Lock lock(ledger_.mutex);
  if (resets)
    ledger_.recent_peak_reserved = ledger_.heap.cache().held();
  return ledger_.recent_peak_reserved;
}

Statistics Arena::statistics() {
  const Lock lock(ledger_.mutex);
  Statistics figures = ledger_.totals;
  figures.budget = ledger_.limit;
  figures.stalled += figures.faulting;
  figures.live = ledger_.live();
  figures.reserved = ledger_.heap.cache().held();
  figures.in_use = ledger_.in_use();
  if (const SpillTier* tier = allocator_.pager().mover().tier())
    figures.spill_file = tier->size();
  return figures;
}

/// A child would wait for ever on a page that was in transit, and cannot recompute one that was
/// dropped. The lock is held across the fork.
void Arena::before_fork() {
  recomputer_.stop_dropping();
  Lock lock(ledger_.mutex);
  allocator_.pager().pause(lock);
  ledger_.heap.cache().set_inherited(false);
  ledger_.table.for_all([](Page& page, const Block& /*block*/) {
    page.is_inherited = page.is(PageState::kResident) && !page.is_shared;
  });
  if (SpillTier* tier = allocator_.pager().mover().tier()) {
    const auto start = std::chrono::steady_clock::now();
    if (const Bytes copied = tier->before_fork();
        copied != 0 && !std::exchange(has_copied_for_fork_, true))
      notify("a forked child's copy of " + format_size(copied) +
             " of arrays stays in memory, outside the budget, since " + tier->trouble());
    ledger_.totals.stalled += std::chrono::steady_clock::now() - start;
  }
  lock.release();
}

void Arena::after_fork() {
  Lock lock(ledger_.mutex, std::adopt_lock);
  if (SpillTier* tier = allocator_.pager().mover().tier())
    tier->after_fork();
  ledger_.heap.cache().set_inherited(true);
  allocator_.pager().resume();
  lock.unlock();
  recomputer_.resume_dropping();
}

void Arena::in_child() {
  if (SpillTier* tier = allocator_.pager().mover().tier())
    tier->in_child();
}

} // namespace elbowroom
