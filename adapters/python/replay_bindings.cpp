#include "bindings.hpp"

namespace elbowroom {

void bind_replay(nanobind::module_& /*module*/) {}

} // namespace elbowroom
