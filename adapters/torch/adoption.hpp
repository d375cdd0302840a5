#pragma once

#include <c10/core/StorageImpl.h>

namespace elbowroom::torch_adapter {

/// Brings a CPU storage that another allocator made under the budget, where it lies, if its
/// memory is its own to keep. The runtime is told before that memory is freed.
void offer_for_adoption(c10::StorageImpl& storage);

/// Python can slice a storage, as loaders of mapped weights do. `slice` is such a one.
void learn_slices(c10::StorageImpl& slice);

} // namespace elbowroom::torch_adapter
