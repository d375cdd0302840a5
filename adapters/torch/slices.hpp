#pragma once

#include "adapter.hpp"
#include "operator_traits.hpp"

#include <ATen/core/ivalue.h>
#include <c10/util/FunctionRef.h>

namespace elbowroom::torch_adapter {

using Stack = std::vector<c10::IValue>;

/// Calls `run` on slices of a list operator's lists, and leaves its result on `stack`. False, with
/// nothing done, if there is no need or the bits could change.
bool run_in_slices(const OperatorTraits& traits, Stack& stack,
                   c10::function_ref<void(Stack&, Streaming)> run);

} // namespace elbowroom::torch_adapter
