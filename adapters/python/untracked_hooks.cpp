#include "untracked_hooks.hpp"

#include "exposure_hooks.hpp"
#include "hooks.hpp"

#include <cstring>

namespace nb = nanobind;

namespace elbowroom {
namespace {

ProcessGpus* watched_gpus = nullptr;
void (*on_new_code)() = nullptr;

/// DLPack's table of functions, by which C code takes a tensor's address with no call to Python.
struct ExchangeTable {
  using Take = int (*)(void* tensor, void* out);
  std::uint32_t major_version;
  std::uint32_t minor_version;
  void* older;
  void* allocate;
  Take take_owned;
  void* give;
  Take take_borrowed;
  void* current_stream;
};

/// `kCopy` only tells the instances apart.
template <int kCopy>
ExchangeTable original_table;

template <int kCopy, ExchangeTable::Take ExchangeTable::*kTake>
int take_untracked(void* tensor, void* out) {
  if (!watched_gpus->opened().empty())
    watched_gpus->note_launch("a library takes tensors through DLPack's C interface");
  if (const int status = (original_table<kCopy>.*kTake)(tensor, out); status != 0)
    return status;
  // DLPack's tensor starts with its data pointer, and the owned form puts 32 bytes before it.
  Address data = 0;
  std::memcpy(&data, kTake == &ExchangeTable::take_owned ? *static_cast<char**>(out) + 32 : out,
              sizeof data);
  return expose_tensor(static_cast<PyObject*>(tensor), data) ? 0 : -1;
}

template <int kCopy>
Hook::State watch_exchange_table(const char* module, const char* type) {
  constexpr const char* kAttribute = "__dlpack_c_exchange_api__";
  constexpr const char* kName = "dlpack_exchange_api";
  const nb::object tensor = find_object(module, type);
  const nb::object capsule = tensor ? nb::getattr(tensor, kAttribute, nb::handle()) : tensor;
  if (!capsule)
    return Hook::kAbsent;
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0)
    return Hook::kMissing;
  const auto* const found = static_cast<ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  if (found->major_version != 1)
    return Hook::kMissing;
  static ExchangeTable table = original_table<kCopy> = *found;
  // A later minor version may have more functions than this table.
  table.minor_version = std::min(table.minor_version, 3U);
  table.take_owned = take_untracked<kCopy, &ExchangeTable::take_owned>;
  if (table.take_borrowed != nullptr)
    table.take_borrowed = take_untracked<kCopy, &ExchangeTable::take_borrowed>;
  tensor.attr(kAttribute) = nb::steal(PyCapsule_New(&table, kName, nullptr));
  return Hook::kInUse;
}

void watch_extension_modules() {
  static PyObject* (*original)(PyObject*, PyObject* const*, Py_ssize_t);
  const auto hook = [](PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
    PyObject* const module = original(self, arguments, count);
    watched_gpus->look_for_untracked();
    on_new_code();
    return module;
  };
  swap_builtin("create_dynamic", METH_FASTCALL, original, hook, "_imp");
}

} // namespace

void watch_native_code(ProcessRuntime& runtime, const TorchCalls& calls) {
  if (std::exchange(watched_gpus, &runtime.gpus()) != nullptr)
    return;
  on_new_code = calls.look_for_new_code;
  install_python_hook("Tensor.dlpack_table",
                      [] { return watch_exchange_table<0>("torch", "Tensor"); });
  install_python_hook("ReadOnlyTensorWrapper.dlpack_table", [] {
    return watch_exchange_table<1>("torch.utils.dlpack", "ReadOnlyTensorWrapper");
  });
  watch_extension_modules();
}

/// Triton and `torch.compile` ask for the stream in this way before every launch.
void watch_raw_streams() {
  static PyCFunction original;
  const PyCFunction hook = [](PyObject* self, PyObject* device) {
    watched_gpus->note_launch("Triton or compiled code launches kernels of its own");
    return original(self, device);
  };
  swap_builtin("_cuda_getCurrentRawStream", METH_O, original, hook);
}

} // namespace elbowroom
