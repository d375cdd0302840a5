#include "os/system_allocator.hpp"

#include <malloc.h>

#include <cstdlib>
#include <cstring>

namespace elbowroom {
namespace {

bool is_tuned_by_user() {
  const char* const tunables = std::getenv("GLIBC_TUNABLES");
  return std::getenv("MALLOC_TRIM_THRESHOLD_") != nullptr ||
         std::getenv("MALLOC_TOP_PAD_") != nullptr ||
         (tunables != nullptr && (std::strstr(tunables, "malloc.trim_threshold") != nullptr ||
                                  std::strstr(tunables, "malloc.top_pad") != nullptr));
}

} // namespace

void trim_system_allocator() {
  static const bool kIsLeftAlone = is_tuned_by_user();
  if (!kIsLeftAlone)
    ::malloc_trim(0);
}

} // namespace elbowroom
