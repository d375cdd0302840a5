#pragma once

#include "elbowroom/detail/observer.hpp"

#include <nanobind/nanobind.h>

namespace elbowroom {

/// PyTorch's Python objects, read without running any Python code. Every call needs the GIL.
class TorchObjects {
public:
  /// Until PyTorch is imported, no object is one of its own.
  TorchObjects() = default;

  /// PyTorch is imported.
  explicit TorchObjects(InspectTensor inspect);

  [[nodiscard]] bool is_tensor(nanobind::handle object) const { return is_a(object, tensor_); }
  [[nodiscard]] bool is_module(nanobind::handle object) const { return is_a(object, module_); }
  [[nodiscard]] bool is_optimizer(nanobind::handle object) const {
    return is_a(object, optimizer_);
  }

  /// The code that every call of a module goes through, with the module as its first argument.
  [[nodiscard]] const PyCodeObject* module_call() const {
    return reinterpret_cast<PyCodeObject*>(module_call_.ptr());
  }

  /// Its `c10::TensorImpl`, or null.
  [[nodiscard]] const void* implementation_of(nanobind::handle tensor);
  [[nodiscard]] TensorStorages storages_of(nanobind::handle tensor);

  /// One of the properties that every tensor has. A subclass's override is passed over. Call it
  /// within a `Unhooked`. Null if it fails.
  [[nodiscard]] nanobind::object property_of(nanobind::handle tensor, const char* name) const;

  /// While one lives, `__torch_function__` is not called on this thread.
  class Unhooked {
  public:
    explicit Unhooked(const TorchObjects& torch);
    Unhooked(const Unhooked&) = delete;
    Unhooked& operator=(const Unhooked&) = delete;
    ~Unhooked();

  private:
    nanobind::object guard_;
  };

private:
  static bool is_a(nanobind::handle object, nanobind::handle type) {
    return type &&
           PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
  }

  InspectTensor inspect_ = nullptr;
  nanobind::object tensor_;
  nanobind::object module_;
  nanobind::object optimizer_;
  nanobind::object module_call_;
  nanobind::object unhook_;
  /// Which word of a tensor's Python object points to its implementation; 0 until that is known.
  std::size_t implementation_word_ = 0;
};

/// While one lives, no collection starts, so no finalizer runs, and a pending error is put aside.
class Undisturbed {
public:
  Undisturbed() = default;
  Undisturbed(const Undisturbed&) = delete;
  Undisturbed& operator=(const Undisturbed&) = delete;
  ~Undisturbed() {
    if (was_collecting_)
      PyGC_Enable();
  }

private:
  nanobind::error_scope pending_error_;
  bool was_collecting_ = PyGC_Disable() != 0;
};

/// Takes over a new reference that a C call returned, and clears the error if it failed.
inline nanobind::object result_or_null(PyObject* result) {
  if (result == nullptr)
    PyErr_Clear();
  return nanobind::steal(result);
}

/// An instance's `__dict__`, whatever its class says. Null if it has none.
inline nanobind::object attributes_of(nanobind::handle object) {
  return result_or_null(
      PyType_Check(object.ptr()) ? nullptr : PyObject_GenericGetDict(object.ptr(), nullptr));
}

} // namespace elbowroom
