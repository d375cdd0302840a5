// Without this, the headers below declare every operator, which is slow to compile.
#define AT_PER_OPERATOR_HEADERS

#include "operands.hpp"

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>

namespace elbowroom::torch_adapter {

/// A wrapper, as under `vmap`, has a sparse tensor's keys and not its class.
Parts parts_of_sparse(const c10::TensorImpl& tensor) {
  if (const auto* const listed = dynamic_cast<const at::SparseTensorImpl*>(&tensor))
    return {listed->values().unsafeGetTensorImpl(), listed->indices().unsafeGetTensorImpl()};
  if (const auto* const compressed = dynamic_cast<const at::SparseCsrTensorImpl*>(&tensor))
    return {compressed->values().unsafeGetTensorImpl(),
            compressed->plain_indices().unsafeGetTensorImpl(),
            compressed->compressed_indices().unsafeGetTensorImpl()};
  return {&tensor};
}

} // namespace elbowroom::torch_adapter
