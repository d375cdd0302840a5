// Why the allocator has refused, and what budget would have done.

#include "core/allocator.hpp"

namespace elbowroom {

Shortage Allocator::refusal_by_system(const Pins& pins, Bytes request) {
  Shortage shortage = measure_shortage(pins, request);
  shortage.cause = Shortage::Cause::kSystem;
  shortage.trouble = settings_.trouble ? settings_.trouble() : "";
  return shortage;
}

Shortage Allocator::measure_shortage(const Pins& pins, Bytes request) {
  const Bytes own = pins.operand_bytes() + pins.made_bytes();
  request = std::min(request, Bytes{1} << 62U);
  const Bytes more = request == 0 ? 0 : Pins::worst_case(request);
  Shortage shortage{
      .budget = ledger_.limit,
      .budget_follows_machine = budget_.fixed() != ledger_.limit,
      .operands = pins.operand_bytes(),
      .made = pins.made_bytes(),
      .request = request,
      .others = ledger_.in_use() - std::min(ledger_.in_use(), own),
      .spilled = ledger_.totals.on_disk,
      .dropped = ledger_.totals.dropped,
      .locked = ledger_.order == nullptr && pager_.mover().tier() != nullptr ? ledger_.anchored : 0,
      .least = std::max(pins.worst_case() + more + ledger_.immovable(), ledger_.limit + kPageSize),
      .gpu = settings_.gpu};
  if (any_is_damaged(pins.pages())) {
    shortage.cause = Shortage::Cause::kDamaged;
    return shortage;
  }
  if (ledger_.freezes != 0) {
    shortage.cause = Shortage::Cause::kCapturing;
    return shortage;
  }
  SpillTier* const tier = pager_.mover().tier();
  if (tier != nullptr &&
      (!(pager_.is_in_trouble() || tier->is_closed()) || own + request > ledger_.limit))
    return shortage;

  Bytes absent = 0;
  for (const Page* page : pins.pages())
    absent += page->is(PageState::kResident) ? 0 : kPageSize;
  shortage.least = std::max(shortage.least, ledger_.in_use() + absent + more);
  shortage.cause = tier == nullptr ? Shortage::Cause::kSpillingOff : Shortage::Cause::kSpillFailed;
  shortage.recomputes = ledger_.keeps_recipes;
  shortage.trouble = tier == nullptr ? settings_.why_no_spill : tier->trouble();
  return shortage;
}

} // namespace elbowroom
