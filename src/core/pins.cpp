#include "core/pins.hpp"

#include <algorithm>

namespace elbowroom {
namespace {

constexpr Bytes kSmallestAlwaysPinned = kMiB;

AddressRange common_part(AddressRange a, AddressRange b) {
  return {std::max(a.begin, b.begin), std::min(a.end, b.end)};
}

void count_anchors(Ledger& ledger, Block& block, AddressRange span, bool adds) {
  ledger.table.for_pages(block, span, [&](Page& page) {
    if (!adds && --page.anchors == 0)
      ledger.anchored -= page.range.size();
    else if (adds && page.anchors++ == 0)
      ledger.anchored += page.range.size();
  });
}

} // namespace

Hold::Hold(Ledger& ledger, Block& block, AddressRange span)
    : ledger_(ledger), block_(block), span_(span) {
  ++block_.holds;
  ledger_.table.for_pages(block_, span_, [](Page& page) { ++page.holds; });
}

Hold::~Hold() {
  --block_.holds;
  ledger_.table.for_pages(block_, span_, [](Page& page) { --page.holds; });
  ledger_.changed.notify_all();
}

void set_anchor(Ledger& ledger, Block& block, Anchor anchor) {
  const bool was_anchored = std::exchange(block.anchor, anchor) != Anchor::kNone;
  if (was_anchored != (anchor != Anchor::kNone))
    count_anchors(ledger, block, block.range, !was_anchored);
}

void add_mooring(Ledger& ledger, Block& block, AddressRange span) {
  block.moorings.push_back(span);
  count_anchors(ledger, block, span, true);
}

void remove_mooring(Ledger& ledger, Block& block, AddressRange span) {
  std::vector<AddressRange>& all = block.moorings;
  if (const auto found = std::find(all.rbegin(), all.rend(), span); found != all.rend()) {
    all.erase(std::prev(found.base()));
    count_anchors(ledger, block, span, false);
  }
}

void add_lock(Ledger& ledger, Block& block, AddressRange span) {
  block.locks.push_back(span);
  count_anchors(ledger, block, span, true);
}

void remove_locks(Ledger& ledger, Block& block) {
  for (const AddressRange span : std::exchange(block.locks, {}))
    count_anchors(ledger, block, span, false);
}

void set_adrift(Ledger& ledger, Block& block) {
  set_anchor(ledger, block, Anchor::kNone);
  remove_locks(ledger, block);
  for (const AddressRange span : std::exchange(block.moorings, {}))
    count_anchors(ledger, block, span, false);
}

bool is_shared(const Ledger& ledger, const Block& block, AddressRange span) {
  bool is_all = true;
  ledger.table.for_pages(block, span, [&](const Page& page) { is_all = is_all && page.is_shared; });
  return is_all;
}

void Pins::pin(Ledger& ledger, Block& block, AddressRange span, bool is_made) {
  Bytes added = 0;
  ledger.table.for_pages(block, span, [&](Page& page) {
    ledger.table.use(page);
    if (page.pins++ == 0)
      added += page.range.size();
    if (!is_made && (pages_.empty() || pages_.back() != &page))
      pages_.push_back(&page);
  });
  ledger.pinned += added;
  ledger.made += is_made ? span.size() : 0;
  ++block.pins;
  pins_.push_back({&block, span, is_made, added});
}

void Pins::unpin(Ledger& ledger, const Pin& pin) {
  ledger.table.for_pages(*pin.block, pin.span, [&](Page& page) {
    if (--page.pins == 0)
      ledger.pinned -= page.range.size();
  });
  ledger.made -= pin.is_made ? pin.span.size() : 0;
  --pin.block->pins;
}

void Pins::pin_operands(Ledger& ledger, std::span<const Operand> operands) {
  Bytes scattered = 0;
  for (const bool large : {true, false}) {
    for (const Operand& operand : operands) {
      Block* block = (operand.span.size() >= kSmallestAlwaysPinned) == large
                         ? ledger.table.find_managed(operand.span)
                         : nullptr;
      if (block == nullptr)
        continue;
      LeakWatch::note_use(block->tag, block->requested);
      if (block->anchor == Anchor::kUntilNamed)
        set_anchor(ledger, *block, Anchor::kNone);
      const AddressRange span = common_part(operand.span, block->range);
      // A mapped data set works on stock PyTorch, through the page cache. It must here too.
      const bool is_data_set = block->adopted_pages && is_most_of(ledger.limit, span.size());
      const bool is_left_to_kernel =
          !ledger.pins_always &&
          (ledger.pinned + span.size() > ledger.limit / 2 || (!large && block->is_array)) &&
          is_shared(ledger, *block, span);
      const bool is_one_too_many =
          !large && scattered >= ledger.limit / 4 && ledger.order == nullptr;
      if (is_data_set || is_left_to_kernel || is_one_too_many) {
        ledger.table.for_pages(*block, span, [&](Page& page) { page.touch(ledger.table.tick()); });
        continue;
      }
      pin(ledger, *block, span, false);
      const Bytes added = pins_.back().added;
      scattered += large ? 0 : added;
      operand_bytes_ += large && added == 0 ? 0 : span.size();
    }
  }
}

void Pins::pin_made(Ledger& ledger, Block& block) {
  pin(ledger, block, block.range, true);
  made_bytes_ += block.range.size();
  peak_made_bytes_ = std::max(peak_made_bytes_, made_bytes_);
}

bool Pins::has(const Block& block) const {
  return std::any_of(pins_.begin(), pins_.end(),
                     [&](const Pin& pin) { return pin.block == &block; });
}

void Pins::forget(Ledger& ledger, const Block& block) {
  if (!has(block))
    return;
  std::erase_if(pages_, [&](const Page* page) { return page->range.overlaps(block.range); });
  std::erase_if(pins_, [&](const Pin& pin) {
    if (pin.block != &block)
      return false;
    unpin(ledger, pin);
    made_bytes_ -= pin.is_made ? pin.span.size() : 0;
    return true;
  });
}

void Pins::release(Ledger& ledger) {
  for (const Pin& pin : pins_)
    unpin(ledger, pin);
  pins_.clear();
  pages_.clear();
  operand_bytes_ = made_bytes_ = peak_made_bytes_ = 0;
}

std::span<const History::Use> Pins::uses(Ledger& ledger, std::span<const Operand> operands) {
  uses_.clear();
  for (const Operand& operand : operands) {
    Block* block = ledger.table.find_managed(operand.span);
    if (block == nullptr || block->requested <= kLargestSmallBlock)
      continue;
    if (operand.span.size() >= block->range.size() / 4)
      uses_.push_back({&block->trail, block->range.size(), operand.position});
    else
      block->trail.due = 0;
  }
  return uses_;
}

Bytes Pins::worst_case() const {
  Bytes total = 0;
  for (const Pin& pin : pins_)
    total += pin.span.size() >= kSmallestAlwaysPinned && pin.added != 0
                 ? worst_case(pin.span.size())
                 : pin.added;
  return total;
}

} // namespace elbowroom
