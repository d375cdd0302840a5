#pragma once

#include "runtime/process_runtime.hpp"

#include <nanobind/nanobind.h>

namespace elbowroom {

/// Sends NumPy's arrays to `runtime`, on every thread. `api` is NumPy's `_ARRAY_API`. False if this
/// NumPy is older than 1.22, which has no hook. Call it once.
bool serve_numpy(ProcessRuntime& runtime, nanobind::handle api);

[[nodiscard]] bool is_in_arena(const void* data);

} // namespace elbowroom
