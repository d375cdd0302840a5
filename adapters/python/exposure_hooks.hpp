#pragma once

#include "api/process_runtime.hpp"

namespace elbowroom {

/// Tells the arena whenever Python code takes a tensor's address or an alias of its memory.
///
/// No result depends on it. It is what keeps a system call on such memory from meeting a page
/// that is being spilled, and failing with `EFAULT`.
void watch_torch_exposures(ProcessRuntime& runtime);

} // namespace elbowroom
