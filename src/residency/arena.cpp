// Blocks, budget and fork. Operators are in ladder.cpp, and who made what in accounts.cpp.

#include "residency/arena.hpp"

#include <cstdio>

namespace elbowroom {
namespace {

/// The time that a thread spends in the arena, away from the program's own code.
class Visit {
public:
  Visit(Ledger& ledger, Pager& pager) : lock(ledger.mutex), pager_(pager) { pager_.enter(); }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() { pager_.leave(lock); }

  Lock lock;

private:
  Pager& pager_;
};

} // namespace

Arena::Arena(PageBackend& pages, SpillTier* tier, HostLanguage& language, ArenaSettings settings)
    : ledger_(pages, settings.address_space), slab_zone_(ledger_.heap.addresses(Zone::kSlabs)),
      language_(language), allocator_(ledger_, tier, std::move(settings)) {}

Address Arena::allocate_slowly(ThreadState& thread, Bytes size) {
  const Origin origin = size > kLargestSmallBlock ? origin_of_next_block(thread) : Origin{};
  Visit visit(ledger_, allocator_.pager());
  const auto refuse = [&] {
    return OutOfMemory(
        thread.shortage.value_or(Shortage{})
            .describe(thread.operation != nullptr ? thread.operation->name() : "an allocation"),
        size);
  };
  if (size <= kLargestSmallBlock) {
    SmallBin& bin = thread.bins[size_class_of(size)];
    if (!allocator_.refill(visit.lock, thread, size_class_of(size)))
      throw refuse();
    touch_if_resident(bin.blocks[bin.count - 1]);
    return bin.blocks[--bin.count];
  }

  // An operator that looked too small to matter, or began with memory to spare, joins in now.
  const bool is_tight = allocator_.is_tight() || size > ledger_.room() / 2;
  if (thread.operation != nullptr && !thread.is_admitted && is_tight) {
    // It cannot wait here for a thread that runs alone, so it unwinds as if it had run short.
    if (thread.operation->repeatable() &&
        (running_alone_ != nullptr || waiting_to_run_alone_ > 0)) {
      thread.shortage.emplace();
      throw refuse();
    }
    thread.operands.clear();
    thread.operation->list_operands(thread.operands);
    if (!admit(visit.lock, thread))
      throw refuse();
  }
  if (thread.is_admitted && thread.time == 0)
    thread.time = ledger_.history.begin(thread.operation->id(), {});
  if (allocator_.settings().evict_always)
    allocator_.pager().evict_everything(visit.lock);

  Block* block = allocator_.allocate(visit.lock, thread, size);
  if (block == nullptr)
    throw refuse();
  if (thread.is_admitted)
    thread.pins.pin_made(ledger_, *block);
  note_need(thread);
  watch(*block, origin);
  allocator_.pager().nudge();
  return block->range.begin;
}

void Arena::free_slowly(ThreadState& thread, Address block) {
  Lock lock(ledger_.mutex);
  if (slab_zone_.contains(block)) {
    const std::size_t size_class = ledger_.heap.slabs().size_class_at(block);
    SmallBin& bin = thread.bins[size_class];
    if (!thread.grow_bin(size_class, std::min(4 * kMiB, ledger_.limit / 128)))
      allocator_.drain(lock, bin, bin.capacity / 2);
    bin.blocks[bin.count++] = block;
    return;
  }
  Block* found = ledger_.table.find(AddressRange::sized(block, 1));
  if (found == nullptr || found->range.begin != block) {
    (void)std::fprintf(stderr, "elbowroom: %p was freed twice, or never allocated\n",
                       pointer_to(block));
    std::abort();
  }
  allocator_.free(lock, *found);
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

void Arena::expose(AddressRange span, Exposure exposure, bool is_about_to_be_used) {
  Visit visit(ledger_, allocator_.pager());
  // The ends of an adopted storage are not part of its block.
  Block* block =
      ledger_.table.find_managed({span.begin, std::min(span.end, span.begin + system_page_size())});
  if (block == nullptr || (!block->adopted_pages && !block->range.contains(span.begin)))
    return;
  LeakWatch::note_use(block->tag, block->requested);
  if (ledger_.recorder != nullptr)
    ledger_.recorder->expose(block->is_slab() ? span.begin : block->storage);
  const Hold hold(ledger_, *block, span);
  std::vector<Page*> pages;
  ledger_.table.for_pages(*block, span, [&](Page& page) {
    page.exposure = std::max(page.exposure, exposure);
    page.touch(ledger_.table.tick());
    if (!page.is(PageState::kUnused))
      pages.push_back(&page);
  });
  // If it does not fit, it works through the spill file's mapping.
  if (is_about_to_be_used && ledger_.pinned + pages.size() * kPageSize <= ledger_.limit / 4 * 3)
    (void)allocator_.pager().bring_in(visit.lock, pages);
  ledger_.changed.wait(visit.lock, [&] {
    return std::none_of(pages.begin(), pages.end(), [](Page* page) { return page->in_transit(); });
  });
}

void Arena::set_budget(std::optional<Bytes> budget) {
  const auto try_to_set = [&] {
    Visit visit(ledger_, allocator_.pager());
    return allocator_.set_budget(visit.lock, budget);
  };
  if (!try_to_set())
    return;
  collect(Collection::kForced);
  if (const auto shortage = try_to_set())
    throw OutOfMemory(shortage->headline("the program"));
}

void Arena::trim(ThreadState& thread) {
  retire(thread);
  const Lock lock(ledger_.mutex);
  ledger_.heap.cache().trim_to(0);
  ledger_.note_pages();
}

Statistics Arena::statistics() {
  const Lock lock(ledger_.mutex);
  Statistics figures = ledger_.totals;
  figures.budget = ledger_.limit;
  figures.live = ledger_.live();
  figures.reserved = ledger_.heap.cache().held();
  figures.in_use = ledger_.in_use();
  if (const SpillTier* tier = allocator_.pager().mover().tier())
    figures.spill_file = tier->size();
  return figures;
}

/// A child would wait for ever on a page that was in transit. The lock is held across the fork.
void Arena::before_fork() {
  Lock lock(ledger_.mutex);
  allocator_.pager().pause(lock);
  ledger_.heap.cache().set_inherited(false);
  ledger_.table.for_all([](Page& page, const Block& /*block*/) {
    page.is_inherited = page.is(PageState::kResident);
  });
  if (SpillTier* tier = allocator_.pager().mover().tier())
    tier->before_fork();
  lock.release();
}

void Arena::after_fork() {
  const Lock lock(ledger_.mutex, std::adopt_lock);
  if (SpillTier* tier = allocator_.pager().mover().tier())
    tier->after_fork();
  ledger_.heap.cache().set_inherited(true);
  allocator_.pager().resume();
}

} // namespace elbowroom
