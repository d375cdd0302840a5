#include "heap/range_allocator.hpp"

namespace elbowroom {

RangeAllocator::RangeAllocator(AddressRange whole) {
  add(whole);
}

void RangeAllocator::add(AddressRange hole) {
  by_end_.emplace(hole.end, hole.begin);
  by_size_.emplace(hole.size(), hole.begin);
}

void RangeAllocator::remove(Holes::iterator hole) {
  by_size_.erase({hole->first - hole->second, hole->second});
  by_end_.erase(hole);
}

/// `range` ends where the hole does. Reuses the nodes, which saves two calls to `malloc`.
void RangeAllocator::resize(Holes::iterator hole, AddressRange range) {
  auto node = by_size_.extract({hole->first - hole->second, hole->second});
  node.value() = {range.size(), range.begin};
  by_size_.insert(std::move(node));
  hole->second = range.begin;
}

void RangeAllocator::take(AddressRange range) {
  const auto hole = by_end_.lower_bound(range.end);
  const AddressRange before{hole->second, range.begin};
  const AddressRange after{range.end, hole->first};
  if (after.empty())
    remove(hole);
  else
    resize(hole, after);
  if (!before.empty())
    add(before);
}

void RangeAllocator::give_back(AddressRange range) {
  const auto after = by_end_.upper_bound(range.end);
  if (after != by_end_.begin() && std::prev(after)->first == range.begin) {
    range.begin = std::prev(after)->second;
    remove(std::prev(after));
  }
  if (after != by_end_.end() && after->second == range.end)
    resize(after, {range.begin, after->first});
  else
    add(range);
}

} // namespace elbowroom
