#include "module_names.hpp"

#include "frames.hpp"

namespace nb = nanobind;

namespace elbowroom {
namespace {

/// Calls `visit(name, value)` for each item of the dictionary that a module keeps as `attribute`.
template <class Visit>
void for_members(nb::handle module, const char* attribute, Visit visit) {
  const nb::object attributes = attributes_of(module);
  PyObject* const members =
      attributes ? PyDict_GetItemString(attributes.ptr(), attribute) : nullptr;
  if (members == nullptr || !PyDict_Check(members))
    return;
  for (const nb::handle item : result_or_null(PyDict_Items(members)))
    visit(PyTuple_GET_ITEM(item.ptr(), 0), PyTuple_GET_ITEM(item.ptr(), 1));
}

} // namespace

const std::string* ModuleNames::find(const PyObject* module) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(module);
  return found != entries_.end() ? found->second.name : nullptr;
}

void ModuleNames::learn(PyObject* module, const std::string* caller, TorchObjects& torch,
                        trace::Recorder& recorder) {
  const std::string type = Py_TYPE(module)->tp_name;
  std::deque<std::pair<nb::object, std::string>> pending;
  std::unordered_set<PyObject*> seen{module};
  pending.emplace_back(nb::borrow(module), caller != nullptr ? *caller + "." + type : type);
  for (; !pending.empty(); pending.pop_front()) {
    const std::string& name = pending.front().second;
    const nb::handle each = pending.front().first;
    set(each, name);
    for (const char* const attribute : {"_parameters", "_buffers"})
      for_members(each, attribute, [&](PyObject* /*key*/, PyObject* tensor) {
        if (torch.is_tensor(tensor))
          for (const TensorFacts& facts : torch.storages_of(tensor))
            recorder.assign(facts.storage.begin, trace::Role::kParameters, name);
      });
    // A wrapper that a forward pass makes around its layers does not rename them.
    for_members(each, "_modules", [&](PyObject* key, PyObject* child) {
      if (torch.is_module(child) && seen.insert(child).second &&
          (caller == nullptr || find(child) == nullptr))
        pending.emplace_back(nb::borrow(child), name + "." + text_of(key));
    });
  }
}

void ModuleNames::set(nb::handle module, const std::string& name) {
  nb::object watch = nb::weakref(
      module, nb::cpp_function([this, address = module.ptr()](nb::handle) { forget(address); }));
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[module.ptr()];
  entry.name = &*names_.insert(name).first;
  std::swap(entry.watch, watch);
  ++generation_;
}

void ModuleNames::forget(const PyObject* module) {
  std::unique_lock lock(mutex_);
  const auto entry = entries_.extract(module);
  ++generation_;
  lock.unlock();
}

} // namespace elbowroom
