#include "runtime.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>

namespace simulated_runtime {
namespace {

constexpr int kMostDevices = 16;

/// The limits of an A100, from which PyTorch chooses kernels and sizes their temporaries.
cudaDeviceProp fixed_properties() {
  cudaDeviceProp gpu{};
  gpu.major = 8;
  gpu.multiProcessorCount = 108;
  gpu.warpSize = 32;
  gpu.maxThreadsPerBlock = 1024;
  gpu.maxThreadsPerMultiProcessor = 2048;
  gpu.maxBlocksPerMultiProcessor = 32;
  std::ranges::copy(std::array{1024, 1024, 64}, gpu.maxThreadsDim);
  std::ranges::copy(std::array{0x7fffffff, 65535, 65535}, gpu.maxGridSize);
  gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536;
  gpu.sharedMemPerBlock = 48 << 10;
  gpu.sharedMemPerBlockOptin = 163 << 10;
  gpu.sharedMemPerMultiprocessor = 164 << 10;
  gpu.l2CacheSize = 40 << 20;
  gpu.unifiedAddressing = gpu.canMapHostMemory = gpu.concurrentKernels = 1;
  return gpu;
}

} // namespace

CUresult primary_context(int device, CUcontext* context) {
  static std::array<std::atomic<CUcontext>, kMostDevices> retained;
  if (device < 0 || device >= kMostDevices)
    return CUDA_ERROR_INVALID_DEVICE;
  if ((*context = retained[device]) != nullptr)
    return CUDA_SUCCESS;
  CUresult result = cuInit(0);
  if (result == CUDA_SUCCESS)
    result = cuDevicePrimaryCtxRetain(context, device);
  if (result == CUDA_SUCCESS)
    retained[device] = *context;
  return result;
}

CUresult ensure_context() {
  CUcontext context = nullptr;
  if (cuCtxGetCurrent(&context) == CUDA_SUCCESS && context != nullptr)
    return CUDA_SUCCESS;
  const CUresult result = primary_context(0, &context);
  return result == CUDA_SUCCESS ? cuCtxSetCurrent(context) : result;
}

SIM_API cudaError_t cudaDriverGetVersion(int* version) {
  return reported(cuDriverGetVersion(version));
}

SIM_API cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

SIM_API cudaError_t cudaGetDeviceCount(int* count) {
  const CUresult result = cuInit(0);
  return reported(result == CUDA_SUCCESS ? cuDeviceGetCount(count) : result);
}

SIM_API cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  CUcontext context = nullptr;
  if (cuCtxGetCurrent(&context) != CUDA_SUCCESS || context == nullptr)
    return reported(cuInit(0));
  return reported(cuCtxGetDevice(device));
}

SIM_API cudaError_t cudaSetDevice(int device) {
  CUcontext context = nullptr;
  const CUresult result = primary_context(device, &context);
  return reported(result == CUDA_SUCCESS ? cuCtxSetCurrent(context) : result);
}

SIM_API cudaError_t cudaDeviceSynchronize() {
  return call(cuCtxSynchronize);
}

SIM_API cudaError_t cudaGetDeviceProperties(cudaDeviceProp* gpu, int device) {
  *gpu = fixed_properties();
  gpu->pciBusID = device + 1;
  std::snprintf(gpu->name, sizeof gpu->name, "Simulated GPU");
  const CUresult result = cuInit(0);
  return reported(result == CUDA_SUCCESS ? cuDeviceTotalMem(&gpu->totalGlobalMem, device) : result);
}

SIM_API cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  const cudaDeviceProp gpu = fixed_properties();
  using Known = std::pair<cudaDeviceAttr, size_t>;
  for (const auto& [known, answer] : std::initializer_list<Known>{
           {cudaDevAttrComputeCapabilityMajor, gpu.major},
           {cudaDevAttrComputeCapabilityMinor, gpu.minor},
           {cudaDevAttrMultiProcessorCount, gpu.multiProcessorCount},
           {cudaDevAttrWarpSize, gpu.warpSize},
           {cudaDevAttrMaxThreadsPerBlock, gpu.maxThreadsPerBlock},
           {cudaDevAttrMaxThreadsPerMultiProcessor, gpu.maxThreadsPerMultiProcessor},
           {cudaDevAttrMaxGridDimX, gpu.maxGridSize[0]},
           {cudaDevAttrMaxGridDimY, gpu.maxGridSize[1]},
           {cudaDevAttrMaxSharedMemoryPerBlock, gpu.sharedMemPerBlock},
           {cudaDevAttrMaxSharedMemoryPerBlockOptin, gpu.sharedMemPerBlockOptin},
           {cudaDevAttrMaxSharedMemoryPerMultiprocessor, gpu.sharedMemPerMultiprocessor}}) {
    if (known == attribute) {
      *value = static_cast<int>(answer);
      return cudaSuccess;
    }
  }
  return reported(cuDeviceGetAttribute(value, static_cast<CUdevice_attribute>(attribute), device));
}

SIM_API cudaError_t cudaDeviceGetPCIBusId(char* name, int size, int device) {
  std::snprintf(name, size, "0000:%02x:00.0", device + 1);
  return cudaSuccess;
}

SIM_API cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return reported(cuDeviceCanAccessPeer(can, device, peer));
}

SIM_API cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  CUcontext context = nullptr;
  const CUresult result = primary_context(peer, &context);
  return result == CUDA_SUCCESS ? call(cuCtxEnablePeerAccess, context, flags) : reported(result);
}

} // namespace simulated_runtime
