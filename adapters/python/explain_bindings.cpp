#include "bindings.hpp"

namespace elbowroom {

void bind_explain(nanobind::module_& /*module*/) {}

} // namespace elbowroom
