// Arrays: blocks on the host that a library uses through their addresses, declaring nothing.

#include "runtime/retry.hpp"
#include "core/visit.hpp"

namespace elbowroom {
namespace {

/// Above this, zeros come from fresh pages, which cost nothing until they are touched. glibc's
/// `calloc` changes over at the same size.
constexpr Bytes kLargestCleared = 32 * kMiB;

} // namespace

Address Arena::allocate_array(ThreadState& thread, Bytes size, Bytes lead, bool is_zeroed) {
  const Origin origin = language_.origin();
  Visit visit(ledger_, allocator_.pager());
  const Bytes whole = std::min(size, SIZE_MAX / 4) + lead;
  const bool takes_fresh_pages = is_zeroed && size > kLargestCleared;
  // With the share of the limit that is never locked.
  allocator_.limit_for(Pins::worst_case(whole + whole / 6));

  const bool may_lock = securer_.may_lock(whole);
  Block* block = may_lock ? allocator_.allocate(visit.lock, thread, whole) : nullptr;
  if (block == nullptr && can_spill())
    block = allocator_.allocate_shared(whole, takes_fresh_pages);
  if (block == nullptr && !may_lock)
    block = allocator_.allocate(visit.lock, thread, whole);
  const std::optional<Shortage> shortage = std::exchange(thread.shortage, {});
  if (block == nullptr)
    throw DoesNotFit("an array", shortage.value_or(Shortage{}), *this);
  const bool is_shared = ledger_.heap.addresses(Zone::kShared).contains(block->range.begin);
  if (!is_shared) {
    add_lock(ledger_, *block, block->range);
    allocator_.pager().nudge();
  }
  block->is_array = block->has_escaped = true;
  block->storage += lead;
  block->requested = size;
  ledger_.large_live -= lead;
  watch(*block, origin);
  LeakWatch::excuse(block->tag, size);

  const AddressRange range = block->range;
  if (is_zeroed) {
    const Hold hold(ledger_, *block, {});
    const Unlocked unlocked(visit.lock);
    AddressRange fresh = range.narrowed(kPageSize);
    if (!takes_fresh_pages || !(is_shared || ledger_.backend.renew(fresh)))
      fresh = {range.end, range.end};
    std::memset(pointer_to(range.begin), 0, fresh.begin - range.begin);
    std::memset(pointer_to(fresh.end), 0, range.end - fresh.end);
  }
  return range.begin + lead;
}

} // namespace elbowroom
