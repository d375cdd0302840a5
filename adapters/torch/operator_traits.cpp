#include "operator_traits.hpp"

#include <algorithm>
#include <array>
#include <string_view>

namespace elbowroom::torch_adapter {
namespace {

constexpr std::string_view kNamespace = "aten::";

/// Their schemas do not show that they leave their arguments' bytes alone.
constexpr auto kMetadataOnly = std::to_array<std::string_view>(
    {"_assert_tensor_metadata", "_coalesced_", "_dimI", "_dimV", "_fused_sdp_choice",
     "_has_same_storage_numel", "_lazy_clone", "_nnz", "_unsafe_view", "dense_dim", "is_coalesced",
     "is_pinned", "is_same_size", "is_set_to", "record_stream", "set_", "sparse_dim",
     "unsafe_split", "unsafe_split_with_sizes"});

bool is_written(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

bool is_list_operator(std::string_view name, const c10::FunctionSchema& schema) {
  return (name.starts_with("_fused_") || name.starts_with("_amp_foreach_")) &&
         !schema.arguments().empty() &&
         schema.arguments()[0].type()->kind() == c10::TypeKind::ListType;
}

bool updates_lists_in_place(std::string_view name, const c10::FunctionSchema& schema) {
  return name.ends_with('_') && schema.returns().empty();
}

bool returns_list_or_nothing(const c10::FunctionSchema& schema) {
  const auto& results = schema.returns();
  return results.empty() ||
         (results.size() == 1 && results[0].type()->kind() == c10::TypeKind::ListType);
}

std::string describe(const std::vector<c10::Argument>& arguments) {
  std::string text;
  for (const c10::Argument& argument : arguments)
    text +=
        (text.empty() ? "" : ",") + argument.real_type()->str() + (is_written(argument) ? "!" : "");
  return text;
}

} // namespace

bool OperatorTraits::is_worth_intercepting(const c10::FunctionSchema& schema) {
  if (!schema.name().starts_with(kNamespace) || schema.is_vararg() || schema.is_varret())
    return false;
  const std::string_view name = std::string_view(schema.name()).substr(kNamespace.size());
  // Such a one copies its lists and calls the form that updates them.
  if (is_list_operator(name, schema) && !updates_lists_in_place(name, schema))
    return false;
  const auto is_view = [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !is_written(result);
  };
  return std::none_of(schema.returns().begin(), schema.returns().end(), is_view) &&
         std::find(kMetadataOnly.begin(), kMetadataOnly.end(), name) == kMetadataOnly.end();
}

bool OperatorTraits::is_foreach(const c10::FunctionSchema& schema) {
  return schema.name().starts_with("aten::_foreach_");
}

OperatorTraits::OperatorTraits(const c10::FunctionSchema& schema, bool is_seeded, bool is_pointwise,
                               std::uint32_t number)
    : name(schema.name().substr(kNamespace.size())), id(number),
      argument_count(schema.arguments().size()), is_random(is_seeded),
      uses_operands(schema.is_mutable() || !(name.ends_with("_like") || name.starts_with("new_"))),
      is_sliceable(is_list_operator(name, schema) ||
                   (is_foreach(schema) && returns_list_or_nothing(schema))),
      is_loop_on_cpu(is_foreach(schema)), is_resize(name == "resize_"),
      is_planned(name.find("convolution") != std::string::npos || name.starts_with("mkldnn_") ||
                 name.starts_with("_fft_")),
      replayable(replayability_of(schema, is_pointwise, is_seeded)),
      is_replayable_on_gpu(torch_adapter::is_replayable_on_gpu(schema, replayable, is_seeded)),
      fills(fills_first_argument(schema)),
      signature(describe(schema.arguments()) + "->" + describe(schema.returns())) {
  const bool is_batch_norm =
      name.find("batch_norm") != std::string::npos && name.find("backward") == std::string::npos;
  for (std::size_t index = 0; index < argument_count; ++index) {
    const c10::Argument& argument = schema.arguments()[index];
    if (argument.name() == "scalars" && argument.type()->kind() == c10::TypeKind::TensorType)
      scalars = index;
    if (is_batch_norm && argument.name().starts_with("running_"))
      running_statistics.push_back(index);
    // cuDNN's backward passes overwrite what the forward pass reserved, and do not declare it.
    else if (is_written(argument) || argument.name().starts_with("reserve"))
      written |= std::uint64_t{1} << index;
    if (argument.name() == "reduction" && signature.ends_with("->Tensor"))
      is_loss = true;
    if (argument.name() == "generator")
      generator = index;
    if (argument.name() == "training")
      training = index;
  }
  is_repeatable = written == 0;
  if (written > 1)
    replayable = Replayable::kNever;
}

} // namespace elbowroom::torch_adapter
