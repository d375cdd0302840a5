// A pybind11 module, whose calls pass through no dispatcher.

#include "files.hpp"

#include <torch/csrc/utils/pybind.h>

PYBIND11_MODULE(bindings, module) {
  const pybind11::call_guard<pybind11::gil_scoped_release> without_gil;
  module.def("send", &transmit, without_gil);
  module.def("receive_into", &receive_into, without_gil);
  module.def("receive", &receive, without_gil);
}
