#include "comparing_callers.hpp"

#include "frames.hpp"

#include <algorithm>
#include <array>

namespace elbowroom {
namespace {

struct PackageFile {
  const char* package;
  std::string_view path; ///< how it begins, within the package
};

constexpr std::array kComparing{PackageFile{"torch", "serialization.py"},
                                PackageFile{"torch", "nn/modules/rnn.py"},
                                PackageFile{"safetensors", ""},
                                PackageFile{"huggingface_hub", "serialization/"},
                                PackageFile{"transformers", "modeling_utils.py"},
                                PackageFile{"accelerate", "utils/modeling.py"}};

/// `TypedStorage` only passes the call on.
constexpr PackageFile kForwarding{"torch", "storage.py"};

/// By where the package was imported from, since any folder can have its name.
bool is_file_of(std::string_view file, PackageFile wanted) {
  if (file.find(wanted.package) == std::string_view::npos)
    return false;
  PyObject* const module = PyDict_GetItemString(PyImport_GetModuleDict(), wanted.package);
  if (module == nullptr || !PyModule_Check(module))
    return false;
  constexpr std::string_view kInit = "__init__.py";
  const std::string init = text_of(PyDict_GetItemString(PyModule_GetDict(module), "__file__"));
  return init.ends_with(kInit) &&
         file.starts_with(init.substr(0, init.size() - kInit.size()).append(wanted.path));
}

} // namespace

bool caller_only_compares() {
  std::vector<RawFrame> frames;
  read_frames(PyThreadState_Get(), nullptr, frames);
  for (const RawFrame& frame : frames)
    if (const std::string file = text_of(frame.code->co_filename); !is_file_of(file, kForwarding))
      return std::ranges::any_of(kComparing, [&](auto each) { return is_file_of(file, each); });
  return false;
}

} // namespace elbowroom
