#pragma once

#include "elbowroom/detail/process.hpp"
#include "runtime/process_runtime.hpp"
#include "torch_objects.hpp"

namespace elbowroom {

/// Tells the arena whenever Python code takes a tensor's address or an alias of its memory, before
/// that code has it.
void watch_torch_exposures(ProcessRuntime& runtime, const TorchCalls& calls, TorchObjects& torch);

/// For an address that C code has just taken from `tensor`. False, with Python's error set, if it
/// could not be made safe to use.
[[nodiscard]] bool expose_tensor(PyObject* tensor, Address address);

} // namespace elbowroom
