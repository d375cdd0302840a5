#include "base/assert.hpp"

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace elbowroom {

bool checks_are_on = false;

/// It only ever sets the flag, so the order of initialisation does not matter.
[[maybe_unused]] const bool kHasReadEnvironment = []() noexcept {
  const char* const value = std::getenv("ELBOWROOM_CHECK");
  return checks_are_on = checks_are_on || (value != nullptr && std::string_view(value) == "1");
}();

void fail_assertion(const char* condition, const char* file, int line) {
  (void)std::fprintf(stderr, "elbowroom: internal error at %s:%d: %s\n", file, line, condition);
  std::abort();
}

} // namespace elbowroom
