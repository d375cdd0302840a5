#include "os/address_space.hpp"

#include "os/process_maps.hpp"

#include <sys/mman.h>

#include <algorithm>

namespace elbowroom {
namespace {

constexpr Bytes kGranule = 32 * kMiB;

/// The process's map does not show the parts of these that are unclaimed.
struct Spaces {
  Mutex mutex;
  std::vector<AddressRange> all;
};

Spaces& spaces() {
  static auto* const instance = new Spaces;
  return *instance;
}

/// Without `/proc`, the stack and this library's data are what is known to be mapped.
AddressRange largest_gap(std::vector<AddressRange> taken) {
  const Address stack = address_of(&taken);
  taken.push_back(AddressRange::sized(stack, 1));
  taken.push_back(AddressRange::sized(address_of(&spaces()), 1));
  for (const Mapping& mapping : read_mappings().value_or(std::vector<Mapping>{}))
    if (mapping.range.begin >> 63U == 0) // `[vsyscall]` is among the kernel's addresses.
      taken.push_back(mapping.range);
  std::ranges::sort(taken, {}, &AddressRange::begin);
  AddressRange largest{};
  Address end = 0;
  for (const AddressRange range : taken) {
    if (beyond(range.begin, end) > largest.size())
      largest = {end, range.begin};
    end = std::max(end, range.end);
  }
  return largest;
}

/// A kernel before 4.17 takes the address as a hint.
bool map_if_vacant(AddressRange range) {
  void* const memory =
      ::mmap(pointer_to(range.begin), range.size(), PROT_READ,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
  if (memory != MAP_FAILED && address_of(memory) != range.begin)
    ::munmap(memory, range.size());
  return address_of(memory) == range.begin;
}

} // namespace

AddressSpace::AddressSpace(Bytes size) {
  const std::lock_guard lock(spaces().mutex);
  const AddressRange gap = largest_gap(spaces().all);
  const auto middle =
      AddressRange::sized(round_down(gap.begin + beyond(gap.size(), size) / 2, kGranule), size);
  // Its ends show another copy of this library where it lies.
  if (size <= gap.size() / 3 && claim(AddressRange::sized(middle.begin, 1)) &&
      claim(AddressRange::sized(middle.end, 1)))
    spaces().all.push_back(range_ = middle);
}

AddressSpace::~AddressSpace() {
  for (const Address granule : claimed_)
    ::munmap(pointer_to(granule), kGranule);
  const std::lock_guard lock(spaces().mutex);
  std::erase(spaces().all, range_);
}

bool AddressSpace::claim(AddressRange range) {
  const std::lock_guard lock(mutex_);
  for (Address at = round_down(range.begin, kGranule); at < range.end + kPageSize; at += kGranule) {
    if (claimed_.contains(at))
      continue;
    if (!map_if_vacant(AddressRange::sized(at, kGranule)))
      return false;
    claimed_.insert(at);
  }
  return true;
}

} // namespace elbowroom
