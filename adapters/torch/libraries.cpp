#include "libraries.hpp"

#include "hidden_symbols.hpp"

#include <ATen/detail/CUDAHooksInterface.h>

#include <algorithm>
#include <bitset>
#include <cstdlib>
#include <mutex>

namespace elbowroom::torch_adapter {
namespace {

constexpr std::int64_t kStockFftPlans = 4096;

std::mutex gpu_plans_mutex;
std::bitset<Gpus::kMost> gpus_with_plans;
int gpu_plans_in_use = 0;

bool is_any_set(std::initializer_list<const char*> variables) {
  return std::ranges::any_of(variables,
                             [](const char* name) { return std::getenv(name) != nullptr; });
}

std::vector<void*> find_in_torch(const std::vector<std::string>& names) {
  return find_functions(reinterpret_cast<const void*>(&at::detail::getCUDAHooks), names);
}

/// It frees only those that no thread is using.
void release_mkl_buffers() {
  static void* const kFree = find_in_torch({"mkl_serv_free_buffers"})[0];
  if (kFree != nullptr)
    reinterpret_cast<void (*)()>(kFree)();
}

/// oneDNN has one cache for the process, and PyTorch one in front of it for each thread.
void release_onednn_plans() {
  static const std::vector<void*> kFunctions =
      find_in_torch({"dnnl_get_primitive_cache_capacity", "dnnl_set_primitive_cache_capacity",
                     "_ZN2at6native6mkldnn23clear_computation_cacheEv"});
  auto* const get_capacity = reinterpret_cast<int (*)(int*)>(kFunctions[0]);
  auto* const set_capacity = reinterpret_cast<int (*)(int)>(kFunctions[1]);
  auto* const clear_threads_cache = reinterpret_cast<void (*)()>(kFunctions[2]);
  if (clear_threads_cache != nullptr && !is_any_set({"LRU_CACHE_CAPACITY"}))
    clear_threads_cache();

  // Two threads at once could leave the capacity at zero.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  int capacity = 0;
  if (get_capacity != nullptr && set_capacity != nullptr &&
      !is_any_set({"ONEDNN_PRIMITIVE_CACHE_CAPACITY", "DNNL_PRIMITIVE_CACHE_CAPACITY"}) &&
      get_capacity(&capacity) == 0) {
    set_capacity(0);
    set_capacity(capacity);
  }
}

/// A captured graph goes on using its plans.
void release_gpu_plans() {
  const std::lock_guard lock(gpu_plans_mutex);
  if (gpus_with_plans.none() || gpu_plans_in_use != 0 || runtime->gpus().has_captured())
    return;
  const at::CUDAHooksInterface& hooks = at::detail::getCUDAHooks();
  for (c10::DeviceIndex gpu = 0; gpu < Gpus::kMost; ++gpu)
    if (gpus_with_plans.test(gpu) && hooks.cuFFTGetPlanCacheMaxSize(gpu) == kStockFftPlans)
      hooks.cuFFTClearPlanCache(gpu);
  gpus_with_plans.reset();
}

} // namespace

void release_kept(Kept kept) {
  release_mkl_buffers();
  if (kept == Kept::kPlansToo) {
    release_onednn_plans();
    release_gpu_plans();
  }
}

UsingGpuPlan::UsingGpuPlan(int gpu) {
  const std::lock_guard lock(gpu_plans_mutex);
  gpus_with_plans.set(gpu);
  ++gpu_plans_in_use;
}

UsingGpuPlan::~UsingGpuPlan() {
  const std::lock_guard lock(gpu_plans_mutex);
  --gpu_plans_in_use;
}

} // namespace elbowroom::torch_adapter
