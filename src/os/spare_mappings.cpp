#include "os/spare_mappings.hpp"

#include "os/posix.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

namespace elbowroom {
namespace {

/// Neighbours differ in protection, so each is a mapping. Joining them again needs none.
constexpr Bytes kSparePages = 65;

/// No lock, which a fork could leave held. A race costs some system calls.
std::atomic<Address> spare;
std::atomic<bool> is_set_aside;

void give_back() {
  if (const Address begin = spare.load(); begin != 0)
    (void)protect(AddressRange::sized(begin, kSparePages * system_page_size()), Protection::kNone);
  is_set_aside = false;
}

bool find_addresses() {
  if (spare.load() != 0)
    return true;
  ScratchMapping mapping(kSparePages * system_page_size());
  if (Address none = 0; mapping && spare.compare_exchange_strong(none, mapping.range().begin))
    mapping.disown();
  return spare.load() != 0;
}

} // namespace

bool set_mappings_aside() {
  if (is_set_aside)
    return true;
  if (!find_addresses())
    return false;
  const Bytes size = system_page_size();
  for (Bytes index = 0; index < kSparePages; ++index) {
    if (!protect(AddressRange::sized(spare + index * size, size),
                 index % 2 == 0 ? Protection::kNone : Protection::kRead)) {
      give_back();
      errno = ENOMEM;
      return false;
    }
  }
  is_set_aside = true;
  return true;
}

void insist(const std::function<bool()>& step) {
  for (int tries = 0; !step(); ++tries) {
    if (tries == 10'000) {
      (void)std::fputs("elbowroom: out of memory mappings; raise vm.max_map_count\n", stderr);
      std::abort();
    }
    give_back();
    ::usleep(1000);
  }
}

} // namespace elbowroom
