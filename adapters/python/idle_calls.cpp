#include "idle_calls.hpp"

#include "hooks.hpp"

namespace elbowroom {
namespace {

Recording* target = nullptr;
TorchObjects* objects = nullptr;
std::uint32_t contiguous_name = 0;
PyCFunctionWithKeywords original = nullptr;

void record_as_view(PyObject* tensor) noexcept {
  const TensorFacts facts = objects->storages_of(tensor)[0];
  if (facts.storage.empty())
    return;
  const StorageUse use{facts.storage.begin, facts.storage.size(), facts.size, Access::kViewed};
  target->begin(contiguous_name, nullptr);
  target->finish({&use, 1}, {}, 0);
}

PyObject* contiguous(PyObject* self, PyObject* arguments, PyObject* keywords) {
  PyObject* const result = original(self, arguments, keywords);
  if (result == self && target->is_on() && !Recording::is_in_operator())
    record_as_view(self);
  return result;
}

} // namespace

void record_idle_calls(Recording& recording, TorchObjects& torch) {
  if (std::exchange(target, &recording) != nullptr)
    return;
  objects = &torch;
  contiguous_name = recording.name_operator("contiguous");
  swap_builtin("TensorBase.contiguous", METH_VARARGS | METH_KEYWORDS, original, contiguous);
}

} // namespace elbowroom
