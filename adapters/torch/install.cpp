#include "adapter.hpp"
#include "adoption.hpp"
#include "elbowroom/detail/process.hpp"
#include "libraries.hpp"
#include "operands.hpp"

#include <c10/util/Exception.h>

namespace elbowroom::torch_adapter {

Runtime* runtime = nullptr;
AddressRange arena_addresses{};
void (*stock_deleter)(void*) = nullptr;

namespace {

AddressRange adopted_extent(c10::StorageImpl* storage) {
  if (storage == nullptr)
    return {};
  offer_for_adoption(*storage);
  return extent_of(*storage);
}

} // namespace
} // namespace elbowroom::torch_adapter

const elbowroom::TorchCalls* elbowroom_torch_calls() {
  using namespace elbowroom::torch_adapter;
  static constexpr elbowroom::TorchCalls kCalls{
      [](const void* tensor) {
        return adopted_extent(served_storage(*static_cast<const c10::TensorImpl*>(tensor)));
      },
      [](void* storage) { return adopted_extent(static_cast<c10::StorageImpl*>(storage)); },
      [](void* slice) { learn_slices(*static_cast<c10::StorageImpl*>(slice)); }, look_for_new_code};
  return &kCalls;
}

void elbowroom_install_torch(elbowroom::Runtime* target, bool serves_gpus) {
  using namespace elbowroom::torch_adapter;
  if (runtime != nullptr)
    return;
  runtime = target;
  arena_addresses = target->addresses();
  target->set_raise([](const char* message) { C10_THROW_ERROR(OutOfMemoryError, message); });
  target->set_inspect(inspect_tensor);
  target->set_release(release_kept);
  install_allocator();
  intercept_operators(serves_gpus);
  look_for_new_code();
  if (elbowroom::Observer* const observer = target->observer())
    observe_operators(*observer);
}
