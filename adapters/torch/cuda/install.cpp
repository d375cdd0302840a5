#include "adapter.hpp"

namespace elbowroom::cuda_adapter {

Gpus* gpus = nullptr;
caching::CUDAAllocator* stock = nullptr;

} // namespace elbowroom::cuda_adapter

/// Null, or why it has not been installed.
extern "C" [[gnu::visibility("default")]] const char*
elbowroom_install_cuda(elbowroom::Runtime* runtime) {
  using namespace elbowroom::cuda_adapter;
  if (gpus != nullptr)
    return nullptr;
  stock = caching::get();
  if (stock->name() != "native" && stock->name() != "cudaMallocAsync")
    return "the program has installed a CUDA allocator of its own";
  gpus = &runtime->gpus();
  gpus->set_hooks(
      {[](int gpu) -> void* {
         return c10::cuda::getCurrentCUDAStream(static_cast<c10::DeviceIndex>(gpu)).stream();
       },
       [](int gpu) {
         auto status = cudaStreamCaptureStatusNone;
         const auto stream = c10::cuda::getCurrentCUDAStream(static_cast<c10::DeviceIndex>(gpu));
         C10_CUDA_IGNORE_ERROR(cudaStreamIsCapturing(stream, &status));
         return status != cudaStreamCaptureStatusNone;
       },
       find_strange_library});
  install_allocator();
  return nullptr;
}
