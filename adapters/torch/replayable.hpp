#pragma once

#include <ATen/core/function_schema.h>

#include <cstdint>

namespace elbowroom::torch_adapter {

/// When an operator's CPU kernel is known to give the same bits again, from the same inputs, random
/// state and settings, and to set every byte of its results.
enum class Replayable : std::uint8_t {
  kNever,
  kAlways,
  /// It calls products, whose type under autocast is not recorded.
  kOutsideAutocast,
  /// A step of a backward pass, whose results lie idle only if it is itself to be differentiated.
  kWithGradients,
  /// Never, but it makes room for one that is to fill.
  kPlaceholder,
};

Replayable replayability_of(const c10::FunctionSchema& schema, bool is_pointwise, bool is_seeded);

/// Of those, the ones whose CUDA kernel is too. Products are not: their algorithm depends on the
/// thread and on the memory that is free. Nor are random ones, which do not all take a generator.
bool is_replayable_on_gpu(const c10::FunctionSchema& schema, Replayable on_cpu, bool is_seeded);

/// Whether it sets every element of its first argument, and reads none.
bool fills_first_argument(const c10::FunctionSchema& schema);

} // namespace elbowroom::torch_adapter
