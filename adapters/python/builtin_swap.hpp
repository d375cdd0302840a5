#pragma once

#include <nanobind/nanobind.h>

namespace elbowroom {

/// The function inside a built-in is swapped, not the object: `torch.compile` and
/// `__torch_function__` recognise these methods by identity. Returns the original, or null if this
/// PyTorch has no such method with that calling convention.
inline PyCFunction swap_function(nanobind::handle owner, const char* name, PyCFunction replacement,
                                 int flags) {
  const nanobind::object method = nanobind::getattr(owner, name, nanobind::none());
  PyMethodDef* definition = nullptr;
  if (Py_IS_TYPE(method.ptr(), &PyMethodDescr_Type))
    definition = reinterpret_cast<PyMethodDescrObject*>(method.ptr())->d_method;
  else if (PyCFunction_Check(method.ptr()))
    definition = reinterpret_cast<PyCFunctionObject*>(method.ptr())->m_ml;
  if (definition == nullptr || definition->ml_flags != flags)
    return nullptr;
  return std::exchange(definition->ml_meth, replacement);
}

} // namespace elbowroom
