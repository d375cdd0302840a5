// Which blocks the allocator makes fit to be dropped.

#include "core/allocator.hpp"

namespace elbowroom {
namespace {

/// Only a block with pages of its own can be dropped. This many parts of them may go to waste.
constexpr Bytes kWasteWithGoodProspect = 3;
constexpr Bytes kWasteWithFaintProspect = 32;
/// Once one part in this many of the budget is wasted to no purpose, every prospect is faint.
constexpr Bytes kStrandedShare = 32;

} // namespace

/// That of blocks which were given whole pages and then turned out to have no recipe. It is counted
/// seldom enough to cost each allocation a constant.
Bytes Allocator::stranded_padding() {
  if (ledger_.table.tick() < next_padding_count_)
    return stranded_padding_;
  next_padding_count_ = ledger_.table.tick() + ledger_.table.blocks().size() / 16;
  stranded_padding_ = 0;
  for (const auto& [end, block] : ledger_.table.blocks())
    if (block.is_whole && block.pins == 0 &&
        (block.value == nullptr || block.value->producer == nullptr))
      stranded_padding_ += block.range.size() - block.requested;
  return stranded_padding_;
}

bool Allocator::gets_whole_pages(const ThreadState& thread, Bytes size) {
  using Prospect = Recordable::Prospect;
  const Prospect prospect = thread.is_replaying ? Prospect::kGood : thread.draft.prospect;
  if (prospect == Prospect::kNone || size > SIZE_MAX / 2)
    return false;
  const Bytes whole = round_up(size, kPageSize);
  const Bytes waste = whole - size;
  if (settings_.drop_always || waste <= whole / kWasteWithFaintProspect)
    return true;
  // Padding must not be why a program that would have fitted spills.
  return prospect == Prospect::kGood && waste <= whole / kWasteWithGoodProspect &&
         (thread.is_replaying ||
          (has_felt_pressure_ && stranded_padding() <= ledger_.limit / kStrandedShare));
}

/// With nowhere to spill, a chain through freed tensors of any size is worth having. On a GPU, no
/// operand is small enough to be copied.
Bytes Allocator::smallest_recorded() {
  if (settings_.drop_always || ledger_.order != nullptr)
    return 1;
  return pager_.mover().tier() == nullptr ? kLargestSmallBlock + 1
                                          : kPageSize - kPageSize / kWasteWithGoodProspect;
}

} // namespace elbowroom
