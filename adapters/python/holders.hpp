#pragma once

#include "api/program.hpp"
#include "torch_objects.hpp"

namespace elbowroom {

/// Finds what holds each storage. It needs the GIL, runs no Python code and changes no tensor.
[[nodiscard]] std::vector<analysis::Held> search_for_holders(TorchObjects& torch, Search search);

} // namespace elbowroom
