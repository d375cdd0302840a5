#pragma once

#include "elbowroom/detail/process.hpp"
#include "runtime/process_runtime.hpp"

namespace elbowroom {

/// Tells the runtime when Python has loaded a native module, or C code takes a tensor through
/// DLPack. Call these once PyTorch is imported, with the GIL held.
void watch_native_code(ProcessRuntime& runtime, const TorchCalls& calls);

/// Tells the GPUs when Python is about to launch kernels outside any operator.
void watch_raw_streams();

} // namespace elbowroom
