// Registered operators, loaded by `torch.ops.load_library`.

#include "files.hpp"

#include <torch/library.h>

TORCH_LIBRARY(composite, library) {
  library.def("send", transmit);
  library.def("receive_into", receive_into);
  library.def("receive", receive);
}

TORCH_LIBRARY(on_cpu, library) {
  library.def("send(Tensor tensor, int file) -> int");
  library.def("receive_into(Tensor(a!) tensor, int file) -> Tensor");
  library.def("receive(Tensor like, int file) -> Tensor");
}

TORCH_LIBRARY_IMPL(on_cpu, CPU, library) {
  library.impl("send", transmit);
  library.impl("receive_into", receive_into);
  library.impl("receive", receive);
}
