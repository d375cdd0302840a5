#include "exposure_hooks.hpp"

#include <nanobind/nanobind.h>

namespace nb = nanobind;

namespace elbowroom {
namespace {

ProcessRuntime* watched = nullptr;

/// PyTorch's own `Tensor.data_ptr`.
PyCFunction tensor_address = nullptr;
PyTypeObject* tensor_type = nullptr;

/// PyTorch's own `UntypedStorage.data_ptr`.
PyCFunction storage_address = nullptr;

void expose(PyObject* address, Exposure exposure, bool is_about_to_be_used) {
  if (address == nullptr || PyLong_CheckExact(address) == 0)
    return;
  void* const pointer = PyLong_AsVoidPtr(address);
  if (pointer == nullptr)
    return PyErr_Clear();
  watched->expose(address_of(pointer), exposure, is_about_to_be_used);
}

void expose_array(PyObject* array) {
  const nb::error_scope pending_error;
  try {
    const nb::object address = nb::handle(array).attr("__array_interface__")["data"][0];
    expose(address.ptr(), Exposure::kAlias, true);
  } catch (const nb::python_error&) {
    return;
  }
}

/// The function inside a built-in is swapped, not the object: `torch.compile` and
/// `__torch_function__` recognise these methods by identity.
template <int kIndex>
struct Hook {
  static inline PyCFunction original = nullptr;

  static void install(nb::handle method, PyCFunction replacement, int flags) {
    PyMethodDef* definition = nullptr;
    if (Py_IS_TYPE(method.ptr(), &PyMethodDescr_Type))
      definition = reinterpret_cast<PyMethodDescrObject*>(method.ptr())->d_method;
    else if (PyCFunction_Check(method.ptr()))
      definition = reinterpret_cast<PyCFunctionObject*>(method.ptr())->m_ml;
    if (definition != nullptr && definition->ml_flags == flags)
      original = std::exchange(definition->ml_meth, replacement);
  }

  static PyObject* call_with_keywords(PyObject* self, PyObject* arguments, PyObject* keywords) {
    return reinterpret_cast<PyCFunctionWithKeywords>(reinterpret_cast<void*>(original))(
        self, arguments, keywords);
  }

  static PyObject* returning_address(PyObject* self, PyObject* unused) {
    PyObject* const address = original(self, unused);
    expose(address, Exposure::kPointer, false);
    return address;
  }

  /// The legacy file format reads and writes storages with system calls, long after making them.
  static PyObject* using_storage(PyObject* self, PyObject* arguments) {
    if (storage_address != nullptr) {
      const nb::error_scope pending_error;
      expose(nb::steal(storage_address(self, nullptr)).ptr(), Exposure::kPointer, true);
    }
    return original(self, arguments);
  }

  static PyObject* returning_array(PyObject* self, PyObject* arguments, PyObject* keywords) {
    PyObject* const array = call_with_keywords(self, arguments, keywords);
    if (array != nullptr)
      expose_array(array);
    return array;
  }

  static PyObject* exporting_argument(PyObject* self, PyObject* arguments, PyObject* keywords) {
    PyObject* const capsule = call_with_keywords(self, arguments, keywords);
    PyObject* const tensor = PyTuple_Size(arguments) > 0 ? PyTuple_GetItem(arguments, 0) : nullptr;
    if (capsule != nullptr && tensor != nullptr && tensor_address != nullptr &&
        PyObject_TypeCheck(tensor, tensor_type) != 0) {
      const nb::error_scope pending_error;
      expose(nb::steal(tensor_address(tensor, nullptr)).ptr(), Exposure::kAlias, true);
    }
    return capsule;
  }
};

PyCFunction erased(PyCFunctionWithKeywords function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(function));
}

} // namespace

void watch_torch_exposures(ProcessRuntime& runtime) {
  watched = &runtime;
  const nb::module_ native = nb::module_::import_("torch._C");
  const nb::object tensor = native.attr("TensorBase");
  const nb::object storage = native.attr("StorageBase");
  const auto find = [](nb::handle owner, const char* name) {
    return nb::getattr(owner, name, nb::none());
  };
  constexpr int kWithKeywords = METH_VARARGS | METH_KEYWORDS;

  Hook<0>::install(find(tensor, "data_ptr"), Hook<0>::returning_address, METH_NOARGS);
  Hook<1>::install(find(tensor, "const_data_ptr"), Hook<1>::returning_address, METH_NOARGS);
  Hook<2>::install(find(storage, "data_ptr"), Hook<2>::returning_address, METH_NOARGS);
  Hook<3>::install(find(tensor, "numpy"), erased(Hook<3>::returning_array), kWithKeywords);
  Hook<4>::install(find(native, "_to_dlpack"), erased(Hook<4>::exporting_argument), kWithKeywords);
  Hook<5>::install(find(native, "_to_dlpack_versioned"), erased(Hook<5>::exporting_argument),
                   kWithKeywords);
  Hook<6>::install(find(storage, "_set_from_file"), Hook<6>::using_storage, METH_VARARGS);
  Hook<7>::install(find(storage, "_write_file"), Hook<7>::using_storage, METH_VARARGS);
  tensor_address = Hook<0>::original;
  storage_address = Hook<2>::original;
  tensor_type = reinterpret_cast<PyTypeObject*>(tensor.ptr());
}

} // namespace elbowroom
