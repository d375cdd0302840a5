#include "core/block_table.hpp"

namespace elbowroom {
namespace {

/// In ticks.
constexpr std::uint64_t kLongIdle = 48;

} // namespace

void Page::reset(AddressRange new_range, PageState new_state) {
  range = new_range;
  copy = {};
  exposure = Exposure::kNone;
  is_damaged = is_on_trial = is_inherited = is_shared = false;
  state.store(new_state, std::memory_order_relaxed);
}

void BlockTable::use(Page& page) {
  const std::uint64_t before = page.last_use.load(std::memory_order_relaxed);
  if (before != 0 && (before + kLongIdle < tick() || page.is(PageState::kSpilled))) {
    revisited_ = before;
    revisited_at_ = tick();
  }
  page.touch(tick());
  page.is_on_trial = false;
}

std::optional<std::uint64_t> BlockTable::revisited() const {
  return revisited_ != 0 && tick() - revisited_at_ < kLongIdle ? std::optional(revisited_)
                                                               : std::nullopt;
}

Block& BlockTable::add(AddressRange range, Bytes requested) {
  Block& block = blocks_.try_emplace(range.end, Block{range, requested, range.begin}).first->second;
  block.trail.serial = ++serial_;
  return block;
}

Block& BlockTable::add_adopted(AddressRange range, MemoryKind kind) {
  Block& block = add(range, range.size());
  block.is_off_limits = kind == MemoryKind::kOffLimits;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays)
  block.adopted_pages = std::make_unique<Page[]>(range.widened(kPageSize).size() / kPageSize);
  Address begin = range.begin;
  for_pages(block, range, [&](Page& page) {
    page.reset({begin, std::min(page_at(begin).end, range.end)}, PageState::kUnused);
    page.is_adopted = true;
    page.kind = kind;
    // Whoever made this memory may still have its address.
    page.exposure = Exposure::kPointer;
    begin = page.range.end;
  });
  return block;
}

Block* BlockTable::find(AddressRange range) {
  const auto found = blocks_.upper_bound(range.begin);
  return found != blocks_.end() && found->second.range.overlaps(range) ? &found->second : nullptr;
}

} // namespace elbowroom
