#include "interpreter.hpp"

#include <nanobind/nanobind.h>

#include <string_view>

namespace nb = nanobind;

namespace elbowroom {
namespace {

bool is_library(std::string_view file) {
  return file.starts_with("<frozen") || file.find("/site-packages/") != std::string_view::npos ||
         file.find("/dist-packages/") != std::string_view::npos ||
         file.find("/lib/python3") != std::string_view::npos;
}

} // namespace

/// A thread that Python does not know may be one that a holder of the GIL is waiting for.
bool Interpreter::can_call() const {
  return is_attached_ && PyGILState_GetThisThreadState() != nullptr;
}

bool Interpreter::collect(Collection kind) {
  if (!can_call())
    return false;
  const nb::gil_scoped_acquire gil;
  const nb::error_scope pending_error;
  if (kind != Collection::kForced && PyGC_IsEnabled() == 0)
    return false;
  try {
    nb::module_::import_("gc").attr("collect")(kind == Collection::kYoung ? 1 : 2);
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("collecting garbage");
    return false;
  }
  return true;
}

void Interpreter::let_others_run(const std::function<void()>& wait) {
  if (!can_call() || PyGILState_Check() == 0)
    return wait();
  const nb::gil_scoped_release released;
  wait();
}

std::string Interpreter::call_site() {
  if (!can_call())
    return {};
  const nb::gil_scoped_acquire gil;
  const nb::error_scope pending_error;
  std::string innermost;
  try {
    auto* const top = reinterpret_cast<PyObject*>(PyEval_GetFrame());
    for (nb::object frame = nb::borrow(top); frame && !frame.is_none();
         frame = frame.attr("f_back")) {
      const nb::object name = frame.attr("f_code").attr("co_filename");
      const nb::object line = frame.attr("f_lineno");
      const std::string file = nb::bytes(name.attr("encode")("utf-8", "backslashreplace")).c_str();
      std::string site = file.substr(file.rfind('/') + 1) + ":" + nb::repr(line).c_str();
      if (!is_library(file))
        return site;
      if (innermost.empty())
        innermost = std::move(site);
    }
  } catch (const nb::python_error&) {
    return innermost;
  }
  return innermost;
}

} // namespace elbowroom
