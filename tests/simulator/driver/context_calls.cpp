#include "simulator/driver/capture_rules.hpp"
#include "simulator/driver/entry.hpp"

using namespace simulator;

namespace {

void push(ThreadState& thread, const Device& device) {
  if (thread.depth == thread.contexts.size())
    reject("contexts are pushed and never popped");
  thread.contexts[thread.depth++] = device.ordinal;
}

void synchronise(Driver& driver, const Device& device) {
  check_device_not_capturing(driver, device.ordinal);
  driver.synchronise(device.all_work);
  require(!device.ruined, CUDA_ERROR_ILLEGAL_ADDRESS);
}

/// Handles and their mappings belong to no context, and stay.
void destroy_context(Driver& driver, Device& device) {
  check_device_not_capturing(driver, device.ordinal);
  driver.synchronise(device.all_work);
  driver.streams.remove_if([&](const Stream& stream) { return stream.device == device.ordinal; });
  driver.events.remove_if([&](const Event& event) { return event.device == device.ordinal; });
  for (const Mapping* mapping : driver.addresses.overlapping(0, SIZE_MAX))
    if (mapping->origin == Origin::kAllocated && mapping->physical->place == device.ordinal)
      driver.unmap(*mapping);
  device.peers = 0;
}

} // namespace

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call(__func__, [&](Driver& driver) {
    Device& gpu = driver.device(device);
    given(context) = Driver::context_of(device);
    ++gpu.retained;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return call(__func__, [&](Driver& driver) {
    Device& gpu = driver.device(device);
    require(gpu.retained > 0, CUDA_ERROR_INVALID_CONTEXT);
    if (gpu.retained == 1)
      destroy_context(driver, gpu);
    --gpu.retained;
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return call(__func__, [&](Driver& driver) {
    given(active) = driver.device(device).retained > 0 ? 1 : 0;
    given(flags) = 0;
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return call(__func__, [&](Driver& driver) {
    const ThreadState& thread = driver.thread();
    given(context) =
        thread.depth > 0 ? Driver::context_of(thread.contexts[thread.depth - 1]) : nullptr;
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return call(__func__, [&](Driver& driver) {
    const Device* device = context ? &driver.device_of(context) : nullptr;
    ThreadState& thread = driver.thread();
    if (thread.depth > 0)
      --thread.depth;
    if (device)
      push(thread, *device);
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call(__func__, [&](Driver& driver) { push(driver.thread(), driver.device_of(context)); });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return call(__func__, [&](Driver& driver) {
    ThreadState& thread = driver.thread();
    require(thread.depth > 0, CUDA_ERROR_INVALID_CONTEXT);
    --thread.depth;
    if (context)
      *context = Driver::context_of(thread.contexts[thread.depth]);
  });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return call(__func__, [&](Driver& driver) { given(device) = driver.current().ordinal; });
}

CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext context) {
  return call(__func__, [&](Driver& driver) {
    given(device) = (context ? driver.device_of(context) : driver.current()).ordinal;
  });
}

CUresult cuCtxSynchronize() {
  return call(__func__, [&](Driver& driver) { synchronise(driver, driver.current()); });
}

CUresult cuCtxSynchronize_v2(CUcontext context) {
  return call(__func__, [&](Driver& driver) {
    synchronise(driver, context ? driver.device_of(context) : driver.current());
  });
}

CUresult cuCtxEnablePeerAccess(CUcontext context, unsigned flags) {
  return call(__func__, [&](Driver& driver) {
    Device& device = driver.current();
    const int peer = driver.device_of(context).ordinal;
    require(peer != device.ordinal, CUDA_ERROR_INVALID_CONTEXT);
    require(flags == 0);
    require(driver.settings.peers, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    require((device.peers & only(peer)) == 0, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    device.peers |= only(peer);
  });
}
