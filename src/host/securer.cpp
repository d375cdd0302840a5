#include "host/securer.hpp"

#include "os/quiescence.hpp"

#include <list>

namespace elbowroom {
namespace {

/// Locked memory is lost to operators, and one of those may need nearly all of a small budget.
constexpr Bytes kAlwaysLockable = 2 * kPageSize;
constexpr Bytes kKeptForOperators = 512 * kMiB;

bool is_locked(const Block& block, AddressRange span) {
  return std::ranges::any_of(block.locks, [&](AddressRange locked) {
    return locked.begin <= std::max(span.begin, block.range.begin) &&
           std::min(span.end, block.range.end) <= locked.end;
  });
}

} // namespace

bool Securer::may_lock(Bytes size) const {
  return !can_share() || ledger_.anchored + round_up(size, kPageSize) <= allowance();
}

/// With no budget set, a program that fits the machine should not pay for a file.
Bytes Securer::allowance() const {
  const bool is_fixed = allocator_.is_budget_fixed();
  if (!is_fixed && !expects_operators_)
    return ledger_.limit - ledger_.limit / 8;
  return std::min(kAlwaysLockable, ledger_.limit / 8) +
         beyond(ledger_.limit, kKeptForOperators) / (is_fixed && expects_operators_ ? 8 : 2);
}

std::vector<Page*> Securer::pages_under(const Block& block, AddressRange span) const {
  std::vector<Page*> pages;
  ledger_.table.for_pages(block, span, [&](Page& page) { pages.push_back(&page); });
  return pages;
}

bool Securer::bring_in(Lock& lock, Block& block, AddressRange span) {
  const std::vector<Page*> pages = pages_under(block, span);
  for (Page* const page : pages)
    if (page->is(PageState::kUnused) && !allocator_.count_adopted(lock, *page))
      return false;
  return allocator_.pager().bring_in_and_settle(lock, pages);
}

/// Page by page, so that what has been shared already can leave to make room.
bool Securer::share(Lock& lock, Block& block, AddressRange span) {
  if (!can_share())
    return false;
  const Hold alive(ledger_, block, {});
  Pager& pager = allocator_.pager();
  for (Page* const page : pages_under(block, span)) {
    const Hold hold(ledger_, block, page->range);
    if (page->is(PageState::kUnused) && !allocator_.count_adopted(lock, *page))
      return false;
    ledger_.changed.wait(lock, [&] { return !page->in_transit(); });
    if (page->is_shared || page->anchors != 0 || page->is(PageState::kOffLimits))
      continue;
    if (page->is_damaged || page->is(PageState::kDropped) || !pager.mover().share(lock, *page))
      return false;
  }
  allocator_.watch_faults();
  return true;
}

bool Securer::lock_unshared(Lock& lock, Block& block, AddressRange span) {
  const Hold hold(ledger_, block, span);
  for (const Page* const page : pages_under(block, span)) {
    if (page->is_shared || is_locked(block, page->range))
      continue;
    if (bring_in(lock, block, page->range))
      add_lock(ledger_, block, page->range);
    else if (page->is_damaged || !can_share() || !allocator_.pager().mover().tier()->is_closed())
      return false;
  }
  return true;
}

bool Securer::secure(Lock& lock, Block& block, AddressRange span) {
  if (is_locked(block, span) || is_shared(ledger_, block, span))
    return true;
  const std::vector<Page*> pages = pages_under(block, block.range);
  // A mapped data set is left where it is, outside the budget, sooner than copied.
  if (block.adopted_pages && is_most_of(ledger_.limit, block.range.size()) && block.pins == 0 &&
      std::ranges::all_of(pages, [](const Page* page) { return page->is(PageState::kUnused); }))
    return block.is_off_limits = true;

  const Hold alive(ledger_, block, {});
  const auto unlocked = std::ranges::count(pages, 0U, &Page::anchors);
  if (std::ranges::none_of(pages, &Page::is_shared) && may_lock(unlocked * kPageSize)) {
    const Hold hold(ledger_, block, block.range);
    if (bring_in(lock, block, block.range)) {
      add_lock(ledger_, block, block.range);
      return true;
    }
  }
  share(lock, block, span);
  return lock_unshared(lock, block, span);
}

/// The operators that the call runs need room too.
bool Securer::secure_for_now(Lock& lock, Block& block, AddressRange span, bool& is_moored) {
  if (is_locked(block, span) || is_shared(ledger_, block, span))
    return true;
  const Bytes more = std::ranges::count(pages_under(block, span), 0U, &Page::anchors) * kPageSize;
  const Hold alive(ledger_, block, {});
  if (!can_share() || more == 0 || ledger_.anchored + more <= ledger_.limit / 2) {
    const Hold hold(ledger_, block, span);
    is_moored = bring_in(lock, block, span);
    if (is_moored)
      add_mooring(ledger_, block, span);
  }
  return is_moored || secure(lock, block, span);
}

/// A thread that waits inside the arena would be woken by a transfer's end. Whatever else could
/// change the verdict has to be done by this thread.
void Securer::unlock_if_quiescent(Lock& lock) {
  std::vector<Block*> blocks;
  for (const auto& [end, block] : ledger_.table.blocks())
    if (!block.locks.empty() && !block.is_off_limits)
      blocks.push_back(ledger_.table.find(block.range));
  if (blocks.empty() || !can_share() || !allocator_.pager().has_one_thread_inside() ||
      !is_quiescent(AddressRange::sized(address_of(&ledger_), sizeof ledger_)))
    return;
  // All are unlocked first, since neighbours have pages in common. They stay held.
  std::list<Hold> holds;
  for (Block* const block : blocks) {
    holds.emplace_back(ledger_, *block, block->range);
    remove_locks(ledger_, *block);
  }
  for (Block* const block : blocks)
    share(lock, *block, block->range);
  for (Block* const block : blocks)
    for (const Page* const page : pages_under(*block, block->range))
      if (!page->is_shared && page->is(PageState::kResident))
        add_lock(ledger_, *block, page->range);
}

} // namespace elbowroom
