#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <unistd.h>

/// Each hands a tensor's bytes to one system call, which takes no signal.
inline std::int64_t transmit(const at::Tensor& tensor, std::int64_t file) {
  return ::write(static_cast<int>(file), tensor.const_data_ptr(), tensor.nbytes());
}

inline at::Tensor receive_into(const at::Tensor& tensor, std::int64_t file) {
  const ssize_t count = ::read(static_cast<int>(file), tensor.mutable_data_ptr(), tensor.nbytes());
  TORCH_CHECK(count == static_cast<ssize_t>(tensor.nbytes()), "read gave ", count);
  return tensor.slice(0, 0, 1).clone();
}

inline at::Tensor receive(const at::Tensor& like, std::int64_t file) {
  at::Tensor tensor = at::empty(like.sizes(), like.options());
  receive_into(tensor, file);
  return tensor;
}
