#pragma once

#include <ATen/core/ivalue.h>
#include <c10/util/FunctionRef.h>

namespace elbowroom::torch_adapter {

inline constexpr bool kCanWatchCollectives =
#if __has_include(<torch/csrc/distributed/c10d/Work.hpp>)
    true;
#else
    false;
#endif

/// Runs a `c10d` operator, whose `count` arguments end `stack`. It works on threads or streams of
/// its own, long after the call, and may register what it is given.
void run_collective(const std::string& name, std::vector<c10::IValue>& stack, std::size_t count,
                    c10::function_ref<void()> kernel);

} // namespace elbowroom::torch_adapter
