#include "os/mappings.hpp"

#include <sys/syscall.h>
#include <unistd.h>

namespace elbowroom {
namespace {

/// By system call, because some C libraries refuse flags that are newer than they are.
bool remap(AddressRange from, Address to, int extra_flags) {
  return ::syscall(SYS_mremap, from.begin, from.size(), from.size(),
                   MREMAP_MAYMOVE | MREMAP_FIXED | extra_flags, to) == static_cast<long>(to);
}

} // namespace

bool protect(AddressRange range, Protection protection) {
  return ::mprotect(pointer_to(range.begin), range.size(), static_cast<int>(protection)) == 0;
}

bool advise(AddressRange range, Advice advice) {
  return ::madvise(pointer_to(range.begin), range.size(), static_cast<int>(advice)) == 0;
}

bool map_over(AddressRange range, Protection protection) {
  return ::mmap(pointer_to(range.begin), range.size(), static_cast<int>(protection),
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != MAP_FAILED;
}

void unmap_range(AddressRange range) {
  ::munmap(pointer_to(range.begin), range.size());
}

bool move_mapping(AddressRange from, Address to) {
  return remap(from, to, 0);
}

bool remap_keeping_source(AddressRange from, Address to) {
  constexpr int kDontUnmap = 4;
  return remap(from, to, kDontUnmap);
}

} // namespace elbowroom
