#include "backward_caller.hpp"

#include "hooks.hpp"

#include <atomic>

namespace nb = nanobind;

namespace elbowroom {
namespace {

struct Caller {
  std::vector<RawFrame> frames;
  std::vector<nb::object> code; ///< keeps the frames' code alive
};

std::atomic<const Caller*> current = nullptr;

/// Two take turns, since a pass that fails returns while another GPU's thread is still reading.
const Caller* describe_this_thread() {
  static auto* const callers = new std::array<Caller, 2>;
  static std::size_t turn = 0;
  Caller& caller = (*callers)[turn++ % callers->size()];
  read_frames(PyThreadState_Get(), nullptr, caller.frames);
  std::vector<nb::object> code;
  code.reserve(caller.frames.size());
  for (const RawFrame& frame : caller.frames)
    code.push_back(nb::borrow(reinterpret_cast<PyObject*>(frame.code)));
  caller.code.swap(code);
  return &caller;
}

} // namespace

void watch_backward_calls() {
  static PyCFunctionWithKeywords original;
  const PyCFunctionWithKeywords hook = [](PyObject* self, PyObject* arguments, PyObject* keywords) {
    const bool is_outermost = current == nullptr;
    if (is_outermost)
      current = describe_this_thread();
    PyObject* const result = original(self, arguments, keywords);
    if (is_outermost)
      current = nullptr;
    return result;
  };
  swap_builtin("_ImperativeEngine.run_backward", METH_VARARGS | METH_KEYWORDS, original, hook);
}

void read_backward_caller(std::vector<RawFrame>& frames) {
  if (const Caller* const caller = current)
    frames.insert(frames.end(), caller->frames.begin(), caller->frames.end());
}

} // namespace elbowroom
