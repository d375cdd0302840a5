#pragma once

// A GPU's backward pass runs on threads that have no Python frames. What they do is put down to
// the line that started the pass, as it is on the CPU.

#include "frames.hpp"

namespace elbowroom {

/// Once PyTorch is imported, with the GIL.
void watch_backward_calls();

/// Appends the frames that started the pass under way, if there is one. Needs no GIL.
void read_backward_caller(std::vector<RawFrame>& frames);

} // namespace elbowroom
