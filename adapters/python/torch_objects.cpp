#include "torch_objects.hpp"

namespace nb = nanobind;

namespace elbowroom {

TorchObjects::TorchObjects(InspectTensor inspect) : inspect_(inspect) {
  const nb::module_ torch = nb::module_::import_("torch");
  tensor_ = torch.attr("_C").attr("TensorBase");
  unhook_ = torch.attr("_C").attr("DisableTorchFunction");
  module_ = torch.attr("nn").attr("Module");
  optimizer_ = torch.attr("optim").attr("Optimizer");
  module_call_ =
      nb::getattr(nb::getattr(module_, "_wrapped_call_impl", nb::none()), "__code__", nb::none());
}

const void* TorchObjects::implementation_of(nb::handle tensor) {
  const auto* const words = reinterpret_cast<void* const*>(tensor.ptr());
  if (implementation_word_ == 0) {
    const Unhooked unhooked(*this);
    const nb::object address = property_of(tensor, "_cdata");
    const auto size = reinterpret_cast<PyTypeObject*>(tensor_.ptr())->tp_basicsize;
    for (auto word = static_cast<std::size_t>(size) / sizeof(void*); address && word-- > 0;)
      if (words[word] == PyLong_AsVoidPtr(address.ptr()))
        implementation_word_ = word;
  }
  return implementation_word_ != 0 ? words[implementation_word_] : nullptr;
}

TensorStorages TorchObjects::storages_of(nb::handle tensor) {
  const void* const implementation = implementation_of(tensor);
  return implementation != nullptr ? inspect_(implementation) : TensorStorages{};
}

nb::object TorchObjects::property_of(nb::handle tensor, const char* name) const {
  const nb::object property = result_or_null(PyObject_GetAttrString(tensor_.ptr(), name));
  const descrgetfunc get = property ? Py_TYPE(property.ptr())->tp_descr_get : nullptr;
  return result_or_null(get != nullptr ? get(property.ptr(), tensor.ptr(), nullptr) : nullptr);
}

TorchObjects::Unhooked::Unhooked(const TorchObjects& torch) {
  if (!torch.unhook_)
    return;
  guard_ = torch.unhook_();
  guard_.attr("__enter__")();
}

TorchObjects::Unhooked::~Unhooked() {
  if (guard_)
    (void)result_or_null(
        PyObject_CallMethod(guard_.ptr(), "__exit__", "OOO", Py_None, Py_None, Py_None));
}

} // namespace elbowroom
