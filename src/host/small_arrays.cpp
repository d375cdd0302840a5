#include "host/small_arrays.hpp"

#include <numeric>

namespace elbowroom {
namespace {

std::size_t arrays_in_slab(std::size_t size_class) {
  return kSlabSize / kClassSizes[size_class];
}

} // namespace

Address SmallArrays::allocate(Bytes size, const MakeSlab& make_slab) {
  const std::size_t size_class = size_class_of(size);
  const Bytes each = kClassSizes[size_class];
  std::set<Address>& with_room = with_room_[size_class];
  std::unique_lock lock(mutex_);
  if (with_room.empty()) {
    lock.unlock();
    Slab slab{size_class, std::vector<std::uint16_t>(arrays_in_slab(size_class))};
    std::iota(slab.free_indices.rbegin(), slab.free_indices.rend(), 0);
    const Address address = make_slab(slab.free_indices.size() * each);
    lock.lock();
    slabs_.emplace(address, std::move(slab));
    with_room.insert(address);
  }
  const Address slab = *with_room.begin();
  std::vector<std::uint16_t>& free = slabs_.at(slab).free_indices;
  const Address array = slab + free.back() * each;
  free.pop_back();
  if (free.empty())
    with_room.erase(slab);
  return array;
}

/// A class keeps its last slab, or a loop with one temporary would make and free that each time.
Address SmallArrays::free(Address array) {
  const std::lock_guard lock(mutex_);
  const auto found = slabs_.lower_bound(array);
  const Address address = found->first;
  auto& [size_class, free] = found->second;
  std::set<Address>& with_room = with_room_[size_class];
  free.push_back(static_cast<std::uint16_t>((array - address) / kClassSizes[size_class]));
  if (free.size() == 1)
    with_room.insert(address);
  if (free.size() < arrays_in_slab(size_class) || with_room.size() == 1)
    return 0;
  with_room.erase(address);
  slabs_.erase(found);
  return address;
}

Bytes SmallArrays::size_of(Address array) {
  const std::lock_guard lock(mutex_);
  return kClassSizes[slabs_.lower_bound(array)->second.size_class];
}

} // namespace elbowroom
