#pragma once

#include "torch_objects.hpp"
#include "trace/recorder.hpp"

#include <unordered_set>

namespace elbowroom {

/// Names each live `nn.Module` by its path from the outermost one that was called, such as
/// `ResNet.layer1.0.conv1`.
class ModuleNames {
public:
  /// Null if it has no name yet. A name lives for ever. Needs no GIL.
  [[nodiscard]] const std::string* find(const PyObject* module);

  /// Names a module and all within it, and records their parameters. `caller` is the name of the
  /// module that is calling it, if one is. Needs the GIL.
  void learn(PyObject* module, const std::string* caller, TorchObjects& torch,
             trace::Recorder& recorder);

  /// Changes whenever an address may have come to stand for another name.
  [[nodiscard]] std::uint64_t generation() const { return generation_.load(); }

  /// The lock that `find` takes, which a fork must not find held.
  std::mutex& mutex() { return mutex_; }

private:
  struct Entry {
    const std::string* name;
    nanobind::object watch; ///< a weak reference, whose callback removes the entry
  };

  void set(nanobind::handle module, const std::string& name);
  void forget(const PyObject* module);

  std::mutex mutex_;
  std::unordered_map<const PyObject*, Entry> entries_;
  std::unordered_set<std::string> names_;
  std::atomic<std::uint64_t> generation_ = 0;
};

} // namespace elbowroom
