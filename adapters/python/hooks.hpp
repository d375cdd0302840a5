#pragma once

#include "../torch/hook_table.hpp"

#include <nanobind/nanobind.h>

namespace elbowroom {

/// Those of `_core` and of the Python package.
[[nodiscard]] std::span<const Hook> python_hooks();

/// Once the runtime has started, with the GIL. A Python exception makes the hook a missing one.
bool install_python_hook(std::string_view name, const std::function<Hook::State()>& install);

/// `name` is a dotted path from `module`. Null if there is no such object.
[[nodiscard]] nanobind::object find_object(const char* module, std::string_view name);

/// Installs the hook `name`, which is a path as above. The function inside a built-in is swapped,
/// not the object: `torch.compile` and `__torch_function__` recognise these methods by identity.
/// Returns the original, or null if there is none with that calling convention.
void* swap_builtin(const char* module, std::string_view name, int flags, void* replacement);

template <class Function>
void swap_builtin(std::string_view name, int flags, Function*& original,
                  std::type_identity_t<Function*> replacement, const char* module = "torch._C") {
  if (void* const found = swap_builtin(module, name, flags, reinterpret_cast<void*>(replacement)))
    original = reinterpret_cast<Function*>(found);
}

} // namespace elbowroom
