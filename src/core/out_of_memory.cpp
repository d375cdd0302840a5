#include "core/out_of_memory.hpp"

#include "core/arena.hpp"

namespace elbowroom {

std::string with_line(const char* name, const Arena& arena) {
  const SourceLine* const line = arena.language().origin().line;
  return name + (line != nullptr ? " at " + line->brief() : "");
}

DoesNotFit::DoesNotFit(const char* name, const Shortage& shortage, Arena& arena)
    : OutOfMemory(shortage.describe(with_line(name, arena)), shortage.request, &arena),
      shortage_(std::make_shared<Shortage>(shortage)) {}

} // namespace elbowroom
