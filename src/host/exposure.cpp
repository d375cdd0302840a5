// What an arena does when a block's address leaves the framework.

#include "runtime/retry.hpp"
#include "core/visit.hpp"

namespace elbowroom {
namespace {

void refuse_if_damaged(std::span<Page* const> pages, Arena& arena) {
  const Shortage damage{.cause = Shortage::Cause::kDamaged};
  if (any_is_damaged(pages))
    throw OutOfMemory(damage.describe("an access outside any operator"), 0, &arena);
}

} // namespace

void Arena::note_exposure(Block& block, AddressRange span) const {
  LeakWatch::note_use(block.tag, block.requested);
  if (ledger_.recorder != nullptr)
    ledger_.recorder->expose(block.is_slab() ? span.begin : block.storage);
}

void Arena::expose(AddressRange span, Exposure exposure, bool is_about_to_be_used) {
  Visit visit(ledger_, allocator_.pager());
  // The ends of an adopted storage are not part of its block.
  Block* block =
      ledger_.table.find_managed({span.begin, std::min(span.end, span.begin + system_page_size())});
  if (block == nullptr || (!block->adopted_pages && !block->range.contains(span.begin)))
    return;
  note_exposure(*block, span);
  if (is_gpu()) {
    const SpillTier* const tier = allocator_.pager().mover().tier();
    if (exposure == Exposure::kAlias || ledger_.freezes != 0 ||
        (tier != nullptr && tier->may_unmap()))
      keep_in_place(visit.lock, *block);
    else if (block->anchor == Anchor::kUntilNamed)
      set_anchor(ledger_, *block, Anchor::kNone);
    // A kernel that reads over the bus is some twenty times slower.
    is_about_to_be_used = ledger_.freezes == 0;
  }

  const Hold hold(ledger_, *block, span);
  std::vector<Page*> pages;
  ledger_.table.for_pages(*block, span, [&](Page& page) {
    page.exposure = std::max(page.exposure, exposure);
    page.touch(ledger_.table.tick());
    if (!page.is(PageState::kUnused))
      pages.push_back(&page);
  });
  // If it does not fit, it works where it is spilled.
  if (is_about_to_be_used && !is_most_of(ledger_.limit, ledger_.pinned + pages.size() * kPageSize))
    (void)allocator_.pager().bring_in(visit.lock, pages);
  ledger_.changed.wait(visit.lock, [&] {
    return std::none_of(pages.begin(), pages.end(), [](Page* page) { return page->in_transit(); });
  });
  if (is_about_to_be_used)
    refuse_if_damaged(pages, *this);
}

void Arena::escape(Address address, bool is_lasting) {
  if (!allocator_.settings().recompute || !is_in_large_block(address))
    return;
  if (const auto shortage = recomputer_.escape(address, is_lasting))
    throw OutOfMemory(shortage->describe("recomputing a tensor whose address is handed out"), 0,
                      this);
}

bool Arena::is_in_use(Address address) {
  const Lock lock(ledger_.mutex);
  const Block* const block = ledger_.table.find(AddressRange::sized(address, 1));
  return block != nullptr &&
         (block->pins != 0 || (block->value != nullptr && block->value->uses != 0));
}

bool Arena::bring_in_held(Lock& lock, Block& block, AddressRange span) {
  std::vector<Page*> pages;
  ledger_.table.for_pages(block, span, [&](Page& page) {
    if (!page.is(PageState::kUnused))
      pages.push_back(&page);
  });
  const auto is_absent = [](const Page* page) {
    return page->is(PageState::kSpilled) || page->in_transit();
  };
  if (std::ranges::none_of(pages, is_absent) ||
      (ledger_.freezes == 0 && allocator_.pager().bring_in_and_settle(lock, pages)))
    return true;
  refuse_if_damaged(pages, *this);
  return false;
}

void Arena::keep_in_place(Lock& lock, Block& block) {
  const Hold hold(ledger_, block, block.range);
  if (bring_in_held(lock, block, block.range))
    return set_anchor(ledger_, block, Anchor::kForLife);
  const Shortage shortage = allocator_.measure_shortage({}, block.range.size());
  throw OutOfMemory(
      shortage.describe("a tensor that has to stay in place, since its address was handed out,"), 0,
      this);
}

void Arena::keep_in_place(Address address) {
  escape(address, true);
  Visit visit(ledger_, allocator_.pager());
  if (Block* const block = ledger_.table.find_managed(AddressRange::sized(address, 1)))
    keep_in_place(visit.lock, *block);
}

void Arena::refuse_to_secure(Block& block, AddressRange span) {
  std::vector<Page*> pages;
  ledger_.table.for_pages(block, span, [&](Page& page) { pages.push_back(&page); });
  refuse_if_damaged(pages, *this);
  throw DoesNotFit("handing out a tensor's address",
                   allocator_.measure_shortage({}, pages.size() * kPageSize), *this);
}

/// Only a storage that another allocator made can be several blocks: one for each slice of it.
void Arena::secure(AddressRange span) {
  Visit visit(ledger_, allocator_.pager());
  if (addresses().contains(span.begin) && !ledger_.table.find(AddressRange::sized(span.begin, 1)))
    return;
  while (Block* const block = span.empty() ? nullptr : ledger_.table.find(span)) {
    if (!block->is_off_limits) {
      note_exposure(*block, span);
      if (!securer_.secure(visit.lock, *block, span))
        refuse_to_secure(*block, span);
    }
    span.begin = block->adopted_pages ? block->range.end : span.end;
  }
}

Arena::Mooring Arena::secure_for_now(AddressRange span) {
  Visit visit(ledger_, allocator_.pager());
  Block* const block = ledger_.table.find_managed(span);
  if (block == nullptr)
    return {};
  LeakWatch::note_use(block->tag, block->requested);
  bool is_moored = false;
  if (!securer_.secure_for_now(visit.lock, *block, span, is_moored))
    refuse_to_secure(*block, span);
  return is_moored ? Mooring{span, block->trail.serial} : Mooring{};
}

bool Arena::share_operands(const Operation& operation) {
  std::vector<Operand> operands;
  operation.list_operands(operands);
  return std::ranges::all_of(operands, [&](const Operand& operand) {
    if (!may_hold(operand))
      return true;
    escape(operand.span.begin, true);
    Visit visit(ledger_, allocator_.pager());
    Block* const block = ledger_.table.find_managed(operand.span);
    return block == nullptr || securer_.share(visit.lock, *block, operand.span);
  });
}

/// Pages that are spilled already would be protected when their faulted-in pages are saved.
void Arena::expect_hidden_pointers(const std::string& cause) {
  {
    const Lock lock(ledger_.mutex);
    if (ledger_.hides_pointers)
      return;
    allocator_.expect_hidden_pointers(cause);
  }
  recomputer_.stop_dropping();
  Visit visit(ledger_, allocator_.pager());
  allocator_.pager().pause(visit.lock);
  allocator_.pager().resume();
  std::vector<AddressRange> spilled;
  ledger_.table.for_all([&](const Page& page, const Block& /*block*/) {
    if (page.is(PageState::kSpilled) && !page.is_shared)
      spilled.push_back(page.range);
  });
  for (const AddressRange page : spilled)
    if (Block* const block = ledger_.table.find_managed(page))
      securer_.share(visit.lock, *block, page);
}

void Arena::expect_operators() {
  const Lock lock(ledger_.mutex);
  securer_.expect_operators();
}

void Arena::unlock_if_quiescent() {
  Visit visit(ledger_, allocator_.pager());
  if (waiting_to_run_alone_ == 0)
    securer_.unlock_if_quiescent(visit.lock);
}

Arena::Mooring Arena::moor(AddressRange span, const char* user) {
  Visit visit(ledger_, allocator_.pager());
  Block* const block = ledger_.table.find_managed(span);
  if (block == nullptr)
    return {};
  const Hold hold(ledger_, *block, span);
  if (!bring_in_held(visit.lock, *block, span))
    throw DoesNotFit(user, allocator_.measure_shortage({}, span.size()), *this);
  add_mooring(ledger_, *block, span);
  return {span, block->trail.serial};
}

void Arena::cast_off(std::span<const Mooring> moorings) {
  const Lock lock(ledger_.mutex);
  for (auto each = moorings.rbegin(); each != moorings.rend(); ++each)
    if (Block* const block = ledger_.table.find(each->span);
        block && block->trail.serial == each->serial)
      remove_mooring(ledger_, *block, each->span);
  allocator_.pager().planner().expire();
}

} // namespace elbowroom
