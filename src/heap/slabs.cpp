#include "heap/slabs.hpp"

#include "heap/page_backend.hpp"

#include <numeric>

namespace elbowroom {

void Slabs::add(Address slab, std::size_t size_class) {
  const Bytes size = kClassSizes[size_class];
  auto& [free, marks] = slabs_[slab];
  free.resize(kSlabSize / size);
  // The last is for what is left over at the end, and is never set.
  marks = std::make_unique<bool[]>(free.size() + 1); // NOLINT(modernize-avoid-c-arrays)
  entries_[slab] = {marks.get(), static_cast<std::uint32_t>(UINT32_MAX / size + 1),
                    static_cast<std::uint8_t>(size_class)};
  std::iota(free.rbegin(), free.rend(), 0);
  with_room_[size_class].insert(slab);
}

std::size_t Slabs::take(std::size_t size_class, std::span<Address> blocks, const IsOpen& is_open) {
  std::set<Address>& slabs = with_room_[size_class];
  while (!slabs.empty() && !is_open(page_at(*slabs.begin()).begin))
    slabs.erase(slabs.begin());
  return slabs.empty() ? 0 : take_from(*slabs.begin(), blocks);
}

std::size_t Slabs::take_from(Address slab, std::span<Address> blocks) {
  const std::size_t size_class = size_class_at(slab);
  const Bytes size = kClassSizes[size_class];
  std::vector<std::uint16_t>& free = slabs_[slab].free_indices;
  const std::size_t count = std::min(blocks.size(), free.size());
  for (std::size_t left = count; left > 0; --left) {
    blocks[left - 1] = slab + free.back() * size;
    free.pop_back();
  }
  if (free.empty())
    with_room_[size_class].erase(slab);
  taken_ += count * size;
  return count;
}

bool Slabs::give_back(Address block) {
  const Address slab = round_down(block, kSlabSize);
  const std::size_t size_class = size_class_at(slab);
  const Bytes size = kClassSizes[size_class];
  std::vector<std::uint16_t>& free = slabs_[slab].free_indices;
  free.push_back(static_cast<std::uint16_t>((block - slab) / size));
  taken_ -= size;
  if (free.size() == kSlabSize / size) {
    with_room_[size_class].erase(slab);
    entries_[slab] = {};
    slabs_.erase(slab);
    return true;
  }
  if (free.size() == 1)
    with_room_[size_class].insert(slab);
  return false;
}

void Slabs::reopen(Address page) {
  for (Address slab = page; slab < page + kPageSize; slab += kSlabSize) {
    const auto found = slabs_.find(slab);
    if (found != slabs_.end() && !found->second.free_indices.empty())
      with_room_[size_class_at(slab)].insert(slab);
  }
}

} // namespace elbowroom
