#pragma once

#include <nanobind/nanobind.h>

namespace elbowroom {

/// Each adds its part of `elbowroom._core`.
void bind_explain(nanobind::module_& module);
void bind_replay(nanobind::module_& module);
void bind_snapshot(nanobind::module_& module);

} // namespace elbowroom
