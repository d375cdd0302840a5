#pragma once

#include "elbowroom/detail/runtime.hpp"

namespace elbowroom::torch_adapter {

/// Set once, before anything else here runs.
extern Runtime* runtime;
extern AddressRange arena_addresses;

/// Sends every CPU allocation to the runtime.
void install_allocator();

/// Sends every outermost ATen operator through the runtime.
void intercept_operators();

} // namespace elbowroom::torch_adapter
