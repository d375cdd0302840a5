#pragma once

#include "runtime/program.hpp"
#include "torch_objects.hpp"

namespace elbowroom {

/// Finds what holds each storage. It needs the GIL, runs no Python code and changes no tensor.
[[nodiscard]] std::vector<analysis::Held> search_for_holders(TorchObjects& torch, Search search);

/// The same, starting from a list of objects that the collector has found unreachable.
[[nodiscard]] std::vector<analysis::Held> search_garbage(TorchObjects& torch,
                                                         nanobind::handle garbage);

} // namespace elbowroom
