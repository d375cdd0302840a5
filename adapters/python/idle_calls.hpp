#pragma once

#include "runtime/recording.hpp"
#include "torch_objects.hpp"

namespace elbowroom {

/// A `.contiguous()` with nothing to do returns before it reaches PyTorch's dispatcher. This
/// records it all the same, as a view, since users want to know which of theirs copy.
void record_idle_calls(Recording& recording, TorchObjects& torch);

} // namespace elbowroom
