#pragma once

#include <c10/core/StorageImpl.h>

namespace elbowroom::torch_adapter {

/// Brings a CPU storage that another allocator made under the budget, where it lies, if its
/// memory is its own to keep. The runtime is told before that memory is freed.
void offer_for_adoption(c10::StorageImpl& storage);

} // namespace elbowroom::torch_adapter
