#include "exposure_hooks.hpp"

#include "comparing_callers.hpp"
#include "hooks.hpp"

#include <cstring>

namespace nb = nanobind;

namespace elbowroom {
namespace {

ProcessRuntime* watched = nullptr;
const TorchCalls* torch_calls = nullptr;
TorchObjects* torch_objects = nullptr;
PyObject* out_of_memory_error = nullptr;

/// False, with Python's error set, if `action` throws.
template <class Action>
bool succeeds(Action action) {
  try {
    action();
    return true;
  } catch (const OutOfMemory& error) {
    PyErr_SetString(out_of_memory_error, error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return false;
}

/// The storage of a tensor, or a storage itself. It is adopted now if it may be, or else a later
/// operator would adopt it, with its address already out.
AddressRange offer(PyObject* owner) {
  if (owner == nullptr)
    return {};
  if (torch_objects->is_tensor(owner)) {
    const void* const tensor = torch_objects->implementation_of(owner);
    return tensor != nullptr ? torch_calls->offer_tensor(tensor) : AddressRange{};
  }
  const nb::object storage = result_or_null(PyObject_GetAttrString(owner, "_cdata"));
  return storage ? torch_calls->offer_storage(PyLong_AsVoidPtr(storage.ptr())) : AddressRange{};
}

bool is_in_an_arena(Address address) {
  return watched->addresses().contains(address) || watched->gpus().gpu_of(address) != Gpus::kNone;
}

/// False, with Python's error set, if the memory could not be made safe to use.
bool expose(PyObject* owner, AddressRange span, Exposure exposure, bool is_about_to_be_used) {
  if (span.begin == 0 || watched->is_child())
    return true;
  if (!is_in_an_arena(span.begin) && !watched->this_thread().borrows_addresses) {
    const AddressRange storage = offer(owner);
    if (!storage.contains(span.begin))
      return true;
    span.end = std::min(span.end, storage.end);
  }
  return succeeds([&] { watched->expose(span, exposure, is_about_to_be_used); });
}

/// An address comes with no length, so it stands for the rest of its block.
AddressRange from(Address address) {
  return {address, UINTPTR_MAX};
}

AddressRange span_of_integer(PyObject* integer) {
  const nb::error_scope pending_error;
  return from(
      integer != nullptr && PyLong_CheckExact(integer) ? address_of(PyLong_AsVoidPtr(integer)) : 0);
}

AddressRange span_of_array(PyObject* array) {
  const nb::error_scope pending_error;
  Py_buffer view{};
  if (PyObject_GetBuffer(array, &view, PyBUF_STRIDES) != 0)
    return {};
  Py_ssize_t size = view.itemsize;
  for (int axis = 0; axis < view.ndim; ++axis)
    size += (view.shape[axis] - 1) * view.strides[axis];
  const auto span =
      AddressRange::sized(address_of(view.buf), static_cast<Bytes>(view.len > 0 ? size : 0));
  PyBuffer_Release(&view);
  return span;
}

/// DLPack's tensor starts with its data pointer, and the versioned form puts 32 bytes before it.
AddressRange span_of_capsule(PyObject* capsule) {
  Address address = 0;
  for (const auto& [name, offset] : {std::pair("dltensor", 0), {"dltensor_versioned", 32}})
    if (PyCapsule_IsValid(capsule, name) != 0)
      std::memcpy(&address, static_cast<char*>(PyCapsule_GetPointer(capsule, name)) + offset,
                  sizeof address);
  return from(address);
}

/// While this lives, an address that the thread takes is not taken for good.
class Borrowing {
public:
  explicit Borrowing(bool borrows) : flag_(watched->this_thread().borrows_addresses) {
    flag_ = borrows;
  }
  Borrowing(const Borrowing&) = delete;
  Borrowing& operator=(const Borrowing&) = delete;
  ~Borrowing() { flag_ = false; }

private:
  bool& flag_;
};

// In each of these, `kCopy` only tells the instances apart, so that each has its own `original`.

template <int kCopy>
PyCFunction watch_address(const char* name) {
  static PyCFunction original;
  const PyCFunction hook = [](PyObject* self, PyObject* unused) {
    // PyTorch's own call may report the escape already, before it is known who is asking.
    nb::object address = [&] {
      const Borrowing for_now(true);
      return nb::steal(original(self, unused));
    }();
    const AddressRange span = span_of_integer(address.ptr());
    const bool only_compares = span.begin != 0 && caller_only_compares();
    const bool is_on_gpu = watched->gpus().gpu_of(span.begin) != Gpus::kNone;
    const Borrowing borrowing(only_compares);
    return (only_compares && is_on_gpu) || expose(self, span, Exposure::kPointer, false)
               ? address.release().ptr()
               : nullptr;
  };
  swap_builtin(name, METH_NOARGS, original, hook);
  return original;
}

template <int kCopy, AddressRange (*kSpanOf)(PyObject*)>
void watch_alias(const char* name) {
  static PyCFunctionWithKeywords original;
  const PyCFunctionWithKeywords hook = [](PyObject* self, PyObject* arguments, PyObject* keywords) {
    nb::object alias = nb::steal(original(self, arguments, keywords));
    // `numpy` is a method, and the others are functions.
    PyObject* const tensor = torch_objects->is_tensor(self)    ? self
                             : PyTuple_GET_SIZE(arguments) > 0 ? PyTuple_GET_ITEM(arguments, 0)
                                                               : nullptr;
    return alias && expose(tensor, kSpanOf(alias.ptr()), Exposure::kAlias, true)
               ? alias.release().ptr()
               : nullptr;
  };
  swap_builtin(name, METH_VARARGS | METH_KEYWORDS, original, hook);
}

/// Before a method of a storage that uses its bytes with no operator, on the host or on a GPU.
template <int kCopy, bool kOnGpu>
void watch_storage_access(const char* name, int flags, PyCFunction storage_address) {
  static PyCFunction original;
  static const PyCFunction get_address = storage_address;
  const PyCFunction hook = [](PyObject* self, PyObject* argument) {
    const Borrowing borrowing(true);
    const nb::object address = nb::steal(get_address(self, nullptr));
    if (!address)
      PyErr_Clear();
    const AddressRange span = span_of_integer(address.ptr());
    const bool is_on_gpu = watched->gpus().gpu_of(span.begin) != Gpus::kNone;
    // Shrinking to nothing, as FSDP does at every step, copies nothing.
    const bool is_zero = PyLong_CheckExact(argument) && PyObject_IsTrue(argument) == 0;
    // A resize makes its new block and then copies, and no copy may span two kinds of memory. The
    // old block is freed straight after, so it may as well stay for life.
    return is_on_gpu != kOnGpu || is_zero ||
                   expose(self, span, kOnGpu ? Exposure::kAlias : Exposure::kPointer, true)
               ? original(self, argument)
               : nullptr;
  };
  swap_builtin(name, flags, original, hook);
}

/// The legacy file format reads straight into a storage that it made earlier.
void watch_storage_reads() {
  static PyCFunction original;
  const PyCFunction hook = [](PyObject* self, PyObject* arguments) {
    const Borrowing borrowing(true);
    const AddressRange bytes = offer(self);
    if (bytes.empty() || watched->gpus().gpu_of(bytes.begin) != Gpus::kNone)
      return original(self, arguments);
    PyObject* result = nullptr;
    succeeds([&] {
      watched->run_unseen({&bytes, 1}, false, [&] { result = original(self, arguments); });
    });
    return result;
  };
  swap_builtin("StorageBase._set_from_file", METH_VARARGS, original, hook);
}

} // namespace

bool expose_tensor(PyObject* tensor, Address address) {
  return watched->gpus().gpu_of(address) != Gpus::kNone ||
         expose(tensor, from(address), Exposure::kAlias, true);
}

void watch_torch_exposures(ProcessRuntime& runtime, const TorchCalls& calls, TorchObjects& torch) {
  if (std::exchange(watched, &runtime) != nullptr)
    return;
  torch_calls = &calls;
  torch_objects = &torch;
  out_of_memory_error =
      nb::object(nb::module_::import_("torch._C").attr("OutOfMemoryError")).release().ptr();
  install_python_hook("storage_slices", [&] {
    const nb::object slice = nb::module_::import_("torch").attr("UntypedStorage")(
        0, nb::arg("device") = "cpu")[nb::slice(0, 0)];
    calls.learn_slices(PyLong_AsVoidPtr(nb::object(slice.attr("_cdata")).ptr()));
    return Hook::kInUse;
  });
  watch_address<0>("TensorBase.data_ptr");
  watch_address<1>("TensorBase.const_data_ptr");
  watch_alias<0, span_of_array>("TensorBase.numpy");
  watch_alias<1, span_of_capsule>("_to_dlpack");
  watch_alias<2, span_of_capsule>("_to_dlpack_versioned");
  // The legacy file format uses system calls on the host, and operators on a GPU.
  watch_storage_reads();
  if (const PyCFunction storage_address = watch_address<2>("StorageBase.data_ptr")) {
    watch_storage_access<1, false>("StorageBase._write_file", METH_VARARGS, storage_address);
    watch_storage_access<2, true>("StorageBase.resize_", METH_O, storage_address);
  }
}

} // namespace elbowroom
