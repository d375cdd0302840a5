#pragma once

// What oneDNN, MKL and cuFFT keep, outside every arena.

#include "adapter.hpp"

namespace elbowroom::torch_adapter {

/// Leaves alone each cache whose size the user has set.
void release_kept(Kept kept);

/// Probes the hooks that `release_kept` would, the first time that it needs them.
void find_library_functions();

/// Around an FFT on a GPU, whose plan must outlast the call.
class UsingGpuPlan {
public:
  explicit UsingGpuPlan(int gpu);
  UsingGpuPlan(const UsingGpuPlan&) = delete;
  UsingGpuPlan& operator=(const UsingGpuPlan&) = delete;
  ~UsingGpuPlan();
};

} // namespace elbowroom::torch_adapter
