#include "core/allocator.hpp"

#include "host/shared_pages.hpp"

namespace elbowroom {

Allocator::Allocator(Ledger& ledger, SpillTier* tier, HostLanguage& language,
                     ArenaSettings settings)
    : ledger_(ledger), settings_(std::move(settings)),
      budget_(
          settings_.budget,
          [this](Bytes held) { return settings_.available(held - ledger_.totals.lent); },
          settings_.order != nullptr, settings_.neighbours, settings_.least_sharers),
      pager_(ledger, tier, settings_.io_threads, settings_.notify,
             {[this](Lock& lock, Block& block) { free(lock, block); },
              settings_.check_recompute || settings_.drop_always}),
      watcher_(ledger, pager_, {settings_.notify, [&language] { return language.main_line(); }}),
      window_(ledger, pager_),
      is_open_([this](Address page) { return ledger_.table.page(page).is(PageState::kResident); }) {
  check_budget(settings_.budget);
  ledger_.order = settings_.order;
  ledger_.hides_pointers = settings_.hides_pointers;
  ledger_.pins_always = settings_.pins_always;
  ledger_.recorder = settings_.recorder;
  if (ledger_.recorder != nullptr && ledger_.order != nullptr)
    ledger_.device = ledger_.recorder->add_device(settings_.gpu);
  set_limit(budget_.read(0));
}

void Allocator::set_limit(Bytes limit) {
  if (ledger_.recorder != nullptr && limit != ledger_.limit)
    ledger_.recorder->write(trace::Budget{ledger_.device, limit, budget_.fixed() == limit});
  ledger_.limit = limit;
  published_limit_ = limit;
  ledger_.heap.cache().spread_to(ledger_.order != nullptr ? limit : 0);
  ledger_.heap.cache().trim_to(limit);
  note_growth(0);
}

void Allocator::note_growth(Bytes size) {
  ledger_.note_peaks();
  const Bytes live = ledger_.live();
  const bool may_run_short = budget_.fixed() || live > ledger_.limit / 2;
  if (settings_.drop_always || (may_run_short && pager_.mover().tier() == nullptr))
    has_felt_pressure_ = true;
  // Recipes cannot be made in hindsight.
  ledger_.keeps_recipes = settings_.recompute && ledger_.why_untracked.empty() &&
                          !ledger_.hides_pointers && (has_felt_pressure_ || may_run_short);
  has_recipes_.store(ledger_.keeps_recipes || ledger_.recipes.has_recipes(),
                     std::memory_order_relaxed);
  is_tight_.store(may_run_short || settings_.evict_always || settings_.pins_always ||
                      ledger_.totals.on_disk > 0 || ledger_.recorder != nullptr || has_run_short_ ||
                      has_recipes(),
                  std::memory_order_relaxed);
  if (pacer_.note_allocation(size, live, ledger_.limit))
    is_collection_due_.store(true, std::memory_order_relaxed);
}

Bytes Allocator::limit_for(Bytes size) {
  if (size > ledger_.room())
    follow_machine(size);
  return ledger_.limit;
}

void Allocator::follow_machine(Bytes need) {
  if (!budget_.fixed() && ledger_.order == nullptr)
    set_limit(budget_.read(ledger_.heap.cache().held(), need));
}

bool Allocator::make_room(Lock& lock, Bytes size) {
  if (ledger_.in_use() + size <= ledger_.limit)
    return true;
  note_pressure();
  return pager_.make_room(lock, size);
}

void Allocator::note_pressure() {
  is_tight_ = true;
  has_felt_pressure_ = true;
  if (ledger_.order != nullptr) {
    has_run_short_ = true;
    for (ThreadState* thread : running_)
      if (!thread->has_pins)
        pin(*thread);
  } else {
    watch_faults();
  }
  if (!why_not_recomputing_.empty())
    settings_.notify("nothing is recomputed, since " + std::exchange(why_not_recomputing_, {}));
}

void Allocator::watch_faults() {
  SpillTier* const tier = pager_.mover().tier();
  if (tier == nullptr || tier->shared() == nullptr || settings_.io_threads == 0)
    return;
  if (!(watcher_.start() && window_.start()) && !std::exchange(has_lacked_thread_, true))
    settings_.notify("the system refuses a new thread (see `ulimit -u` and pids.max). Until it "
                     "gives one, access outside operators can pass the budget");
  if (tier->shared()->has_spilled())
    window_.wake();
}

void Allocator::expect_hidden_pointers(const std::string& cause) {
  ledger_.hides_pointers = true;
  ledger_.keeps_recipes = false;
  if (settings_.recompute)
    why_not_recomputing_ = cause;
}

std::optional<AddressRange> Allocator::place(Lock& lock, ThreadState& thread, Bytes size,
                                             Zone zone) {
  Heap& heap = ledger_.heap;
  const auto fail = [&](bool by_system) {
    thread.shortage = measure_shortage(thread.pins, size);
    if (by_system && (thread.shortage->cause != Shortage::Cause::kTooLarge ||
                      (ledger_.order != nullptr && size <= ledger_.room())))
      thread.shortage = refusal_by_system(thread.pins, size);
    follow_machine(0); // Other processes were told that this was about to be taken.
    return std::nullopt;
  };
  // Making room lets go of the lock and closes pages, so the place is found again afterwards.
  for (bool overdraws = false;;) {
    const auto range = heap.find(size, zone, is_open_, thread.stream_id);
    if (!range)
      return fail(true);
    const AddressRange pages = heap.unused_pages(*range);
    const Bytes need = pages.empty() ? 0 : pages.size();
    if (heap.cache().growth_for(pages) != 0 && (budget_.note_growth(need) || need > ledger_.room()))
      set_limit(budget_.read(heap.cache().held(), need));
    if (ledger_.in_use() + need > ledger_.limit && !overdraws) {
      if (!make_room(lock, need) && !may_overdraw(thread))
        return fail(false);
      overdraws = ledger_.in_use() + need > ledger_.limit;
      continue;
    }
    if (!heap.place(*range, zone == Zone::kWhole)) {
      // Another process may have taken part of the GPU since it was last asked.
      const Bytes limit = ledger_.order != nullptr ? budget_.read(heap.cache().held()) : SIZE_MAX;
      if (limit >= ledger_.limit)
        return fail(true);
      set_limit(limit);
      continue;
    }

    const std::uint64_t tick = ledger_.table.advance();
    for (Address page = pages.begin; page < pages.end; page += kPageSize)
      ledger_.table.page(page).reset(page_at(page), PageState::kResident);
    for (Address at = range->begin; at < range->end; at = page_at(at).end)
      ledger_.table.page(at).touch(tick);
    return range;
  }
}

Block* Allocator::allocate(Lock& lock, ThreadState& thread, Bytes size) {
  const bool is_gpu = ledger_.order != nullptr;
  const Bytes room = is_gpu && size < SIZE_MAX / 2 ? round_up(size, Gpus::kAlignment) : size;
  const bool is_whole = gets_whole_pages(thread, size);
  const auto range = place(lock, thread, room, is_whole ? Zone::kWhole : Heap::zone_for(size));
  if (!range)
    return nullptr;
  ledger_.large_live += size;
  note_growth(size);
  Block& block = ledger_.table.add(*range, size);
  block.stream_id = thread.stream_id;
  block.is_whole = is_whole;
  set_anchor(ledger_, block, is_gpu ? Anchor::kUntilNamed : Anchor::kNone);
  return &block;
}

Block* Allocator::allocate_shared(Bytes size, bool zeroed) {
  Heap& heap = ledger_.heap;
  SpillTier& tier = *pager_.mover().tier();
  const auto range = heap.find(size, Zone::kShared, [](Address /*page*/) { return true; });
  if (!range)
    return nullptr;
  // Asking the disk for its room costs more than a small array does.
  const AddressRange pages = heap.unused_pages(*range);
  if (!pages.empty() && ((size > kPageSize && size > tier.capacity()) ||
                         !ledger_.backend.claim(pages) || !tier.shared()->create(pages, zeroed)))
    return nullptr;
  heap.place_unbacked(*range);
  for (Address at = pages.begin; at < pages.end; at += kPageSize) {
    Page& page = ledger_.table.page(at);
    page.reset(page_at(at), PageState::kSpilled);
    page.is_shared = true;
    page.touch(ledger_.table.tick());
    ledger_.totals.on_disk += kPageSize;
  }
  ledger_.large_live += size;
  note_growth(size);
  watch_faults();
  return &ledger_.table.add(*range, size);
}

/// Whatever is queued on a block's own stream may still be using it: that is the framework's rule.
/// A page that is not resident has had no declared use since it was waited for.
void Allocator::note_last_use(const Block& block) {
  bool is_delicate = ledger_.is_conservative || !ledger_.order->is_following();
  if (!is_delicate)
    ledger_.table.for_pages(block, block.range, [&](const Page& page) {
      is_delicate = is_delicate || page.exposure != Exposure::kNone;
      if (page.is(PageState::kResident))
        ledger_.order->note_use(page.range, block.stream_id);
    });
  if (is_delicate)
    ledger_.order->note_unknown_work();
}

/// Another thread can be using the block through a second storage over the same memory. Only its
/// wait for pages is waited for: the rest of its operator may need the GIL that the caller holds.
void Allocator::wait_until_idle(Lock& lock, Block& block) {
  const auto is_idle = [&] {
    bool idle = std::none_of(running_.begin(), running_.end(), [&](const ThreadState* thread) {
      return thread->is_bringing_in && thread->pins.has(block);
    });
    // Pages that the block shares stay, so only its own have to be still.
    const AddressRange own =
        block.adopted_pages ? block.range : ledger_.heap.own_pages(block.range);
    ledger_.table.for_pages(block, own, [&](Page& page) { idle = idle && !page.in_transit(); });
    return idle;
  };
  if (block.holds != 0 || ((block.pins != 0 || !pager_.mover().is_idle()) && !is_idle())) {
    const Hold hold(ledger_, block, block.range);
    ledger_.changed.wait(lock, [&] { return block.holds == 1 && is_idle(); });
  }
  if (block.pins != 0)
    for (ThreadState* thread : running_)
      thread->pins.forget(ledger_, block);
}

void Allocator::note_death(Block& block) {
  ledger_.history.record_free(std::exchange(block.trail, {}));
  ledger_.leaks.note_death(block.tag, block.requested, is_tight());
  block.tag = {};
}

void Allocator::free(Lock& lock, Block& block) {
  wait_until_idle(lock, block);
  if (ledger_.order != nullptr)
    note_last_use(block);
  set_adrift(ledger_, block);
  const AddressRange own = ledger_.heap.own_pages(block.range);
  for (Address page = own.begin; page < own.end; page += kPageSize)
    pager_.mover().vacate(ledger_.table.page(page));
  ledger_.heap.remove(block.range, block.is_whole);
  ledger_.large_live -= block.requested;
  note_death(block);
  ledger_.table.remove(block);
  if (!own.empty()) {
    ledger_.heap.cache().trim_to(ledger_.limit);
    ledger_.note_pages();
    ledger_.changed.notify_all();
    pager_.planner().expire();
    pager_.nudge();
  }
}

bool Allocator::refill(Lock& lock, ThreadState& thread, std::size_t size_class) {
  SmallBin& bin = thread.bins[size_class];
  drain(lock, bin, 0);
  Slabs& slabs = ledger_.heap.slabs();
  const std::span blocks = std::span(bin.blocks).first(bin.capacity / 2);
  std::size_t count = slabs.take(size_class, blocks, is_open_);
  if (count == 0) {
    const auto range = place(lock, thread, kSlabSize, Zone::kSlabs);
    if (!range)
      return false;
    ledger_.table.add(*range, 0);
    slabs.add(range->begin, size_class);
    // Another slab may have gained room while this one was waited for.
    count = slabs.take_from(range->begin, blocks);
    pager_.nudge();
  }
  bin.count = static_cast<std::uint32_t>(count);
  note_growth(count * kClassSizes[size_class]);
  return true;
}

void Allocator::drain(Lock& lock, SmallBin& bin, std::uint32_t keep) {
  while (bin.count > keep) {
    const Address block = bin.blocks[--bin.count];
    if (ledger_.heap.slabs().give_back(block))
      free(lock, *ledger_.table.find(AddressRange::sized(block, 1)));
  }
}

bool Allocator::count_adopted(Lock& lock, Page& page) {
  const Bytes size = page.range.size();
  if (!make_room(lock, size))
    return false;
  if (page.is(PageState::kUnused)) {
    page.state = PageState::kResident;
    ledger_.heap.cache().count_arrival(size);
    ledger_.heap.cache().trim_to(ledger_.limit);
    ledger_.large_live += size;
    ledger_.totals.adopted += size;
    note_growth(size);
  }
  return true;
}

bool Allocator::bring_in(Lock& lock, ThreadState& thread) {
  thread.is_bringing_in = true;
  if (!budget_.fixed()) {
    const auto is_absent = [](const Page* page) { return !page->is(PageState::kResident); };
    limit_for(kPageSize *
              static_cast<Bytes>(std::ranges::count_if(thread.pins.pages(), is_absent)));
  }
  bool fits = ledger_.pinned <= ledger_.limit;
  for (Page* page : thread.pins.pages()) {
    if (!fits || !page->is(PageState::kUnused))
      continue;
    // It is pinned, and not yet in use: for the moment it would be counted twice.
    const Bytes size = page->range.size();
    ledger_.pinned -= size;
    fits = count_adopted(lock, *page);
    ledger_.pinned += size;
  }
  fits = fits && pager_.bring_in(lock, thread.pins.pages());
  if (!fits)
    thread.shortage = measure_shortage(thread.pins, 0);
  thread.is_bringing_in = false;
  ledger_.changed.notify_all();
  return fits;
}

void Allocator::pin(ThreadState& thread) {
  thread.has_pins = true;
  thread.pins.pin_operands(ledger_, thread.operands);
}

bool Allocator::lend(Lock& lock, Bytes size, bool may_evict) {
  PageCache& cache = ledger_.heap.cache();
  if (!pager_.is_paused() && (budget_.note_growth(size) || size > ledger_.room()))
    set_limit(budget_.read(cache.held(), size));
  const bool fits = pager_.is_paused() && ledger_.order != nullptr
                        ? cache.held() + size <= ledger_.limit
                        : size <= ledger_.room() || (may_evict && make_room(lock, size));
  if (!fits)
    return false;
  cache.count_arrival(size);
  ledger_.totals.lent += size;
  cache.trim_to(ledger_.limit);
  return true;
}

void Allocator::set_lent(Bytes size) {
  ledger_.heap.cache().count_departure(std::exchange(ledger_.totals.lent, size));
  ledger_.heap.cache().count_arrival(size);
  ledger_.note_peaks();
  ledger_.changed.notify_all();
}

void Allocator::disown(Lock& lock, Block& block, bool keeps_bytes) {
  // From here on, nothing new finds the block.
  block.is_off_limits = true;
  pager_.planner().clear();
  wait_until_idle(lock, block);
  ledger_.table.for_pages(block, block.range,
                          [&](Page& page) { pager_.mover().hand_back(lock, page, keeps_bytes); });
  set_adrift(ledger_, block);
  ledger_.history.record_free(block.trail);
  ledger_.table.remove(block);
  ledger_.note_pages();
  ledger_.changed.notify_all();
}

std::optional<Shortage> Allocator::set_budget(Lock& lock, std::optional<Bytes> budget) {
  check_budget(budget);
  const std::optional<Bytes> before = budget_.fixed();
  const Bytes limit_before = ledger_.limit;
  budget_.set(budget);
  const Bytes limit = budget_.read(ledger_.heap.cache().held());
  has_felt_pressure_ = has_felt_pressure_ && limit <= limit_before;
  set_limit(limit);
  if (make_room(lock, 0))
    return std::nullopt;
  const Shortage shortage = measure_shortage({}, 0);
  budget_.set(before);
  set_limit(limit_before);
  return shortage;
}

} // namespace elbowroom
