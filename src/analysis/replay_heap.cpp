#include "analysis/replay_heap.hpp"

namespace elbowroom::analysis {

std::optional<Address> ReplayHeap::allocate(Bytes size) {
  if (size > kLargestSmallBlock)
    return place(size, Heap::zone_for(size));
  const std::size_t size_class = size_class_of(size);
  Address block = 0;
  while (heap_.slabs().take(size_class, {&block, 1}, is_open_) == 0) {
    const auto slab = place(kSlabSize, Zone::kSlabs);
    if (!slab)
      return std::nullopt;
    heap_.slabs().add(*slab, size_class);
  }
  return block;
}

void ReplayHeap::free(Address block, Bytes size) {
  if (size > kLargestSmallBlock)
    remove(AddressRange::sized(block, round_up(size, kAlignment)));
  else if (heap_.slabs().give_back(block))
    remove(AddressRange::sized(round_down(block, kSlabSize), kSlabSize));
}

std::optional<Address> ReplayHeap::place(Bytes size, Zone zone) {
  const auto range = heap_.find(size, zone, is_open_);
  return range && heap_.place(*range) ? std::optional(range->begin) : std::nullopt;
}

void ReplayHeap::remove(AddressRange block) {
  const AddressRange own = heap_.own_pages(block);
  for (Address page = own.begin; page < own.end; page += kPageSize)
    heap_.cache().keep(page);
  heap_.remove(block);
}

} // namespace elbowroom::analysis
