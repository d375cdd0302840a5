// An operator that is not named here, or tagged as pointwise, is never replayed.

#include "replayable.hpp"

#include <algorithm>
#include <string_view>

namespace elbowroom::torch_adapter {
namespace {

// Each list is of names between spaces, without the underscore of a form that works in place.

constexpr std::string_view kProducts = " convolution _convolution mm addmm bmm baddbmm mv addmv"
                                       " _scaled_dot_product_flash_attention_for_cpu ";

constexpr std::string_view kOthers =
    // Normalisation and activation
    " cudnn_batch_norm native_batch_norm _native_batch_norm_legit "
    "_native_batch_norm_legit_no_training"
    " _batch_norm_no_update _batch_norm_with_update native_layer_norm native_group_norm _softmax"
    " _safe_softmax _log_softmax celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh"
    " leaky_relu mish _prelu_kernel relu silu softplus softshrink threshold"
    // Pooling and resampling
    " avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_max_pool2d"
    " max_pool2d_with_indices max_pool3d_with_indices upsample_bicubic2d upsample_bilinear2d"
    " upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d"
    " upsample_trilinear3d"
    // Copies and rearrangements
    " cat clone constant_pad_nd copy _to_copy embedding flip gather im2col index index_select"
    " masked_fill pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d repeat"
    " replication_pad1d replication_pad2d roll stack tril triu"
    // Reductions
    " amax amin cumsum mean sum"
    // Constants
    " arange fill full full_like new_full new_ones new_zeros ones ones_like zero zeros zeros_like ";

/// They draw only from a generator that they, or an operator that they call, take as an argument.
constexpr std::string_view kRandom =
    " bernoulli native_dropout normal rand rand_like randint randn randn_like random uniform ";

constexpr std::string_view kBackward =
    " avg_pool2d_backward convolution_backward elu_backward leaky_relu_backward"
    " max_pool2d_with_indices_backward select_backward slice_backward softplus_backward"
    " _softmax_backward_data upsample_bilinear2d_backward upsample_nearest2d_backward ";

constexpr std::string_view kPlaceholders = " empty empty_like empty_strided new_empty ";

constexpr std::string_view kFills = " bernoulli copy fill normal random uniform zero ";

std::string_view bare_name(const c10::FunctionSchema& schema) {
  std::string_view name = schema.name();
  name.remove_prefix(name.find("::") + 2);
  name.remove_suffix(name.ends_with('_') ? 1 : 0);
  return name;
}

bool has(std::string_view list, std::string_view name) {
  return list.find(" " + std::string(name) + " ") != std::string_view::npos;
}

} // namespace

Replayable replayability_of(const c10::FunctionSchema& schema, bool is_pointwise, bool is_seeded) {
  const auto is_tensor = [](const c10::Argument& result) {
    return result.type()->kind() == c10::TypeKind::TensorType;
  };
  const auto& arguments = schema.arguments();
  if (!std::all_of(schema.returns().begin(), schema.returns().end(), is_tensor) ||
      std::any_of(arguments.begin(), arguments.end(), std::mem_fn(&c10::Argument::is_out)))
    return Replayable::kNever;
  const std::string_view name = bare_name(schema);
  if (has(kProducts, name))
    return Replayable::kOutsideAutocast;
  if (is_seeded)
    return has(kRandom, name) ? Replayable::kAlways : Replayable::kNever;
  if (has(kBackward, name) || (is_pointwise && name.ends_with("_backward")))
    return Replayable::kWithGradients;
  if (has(kPlaceholders, name))
    return Replayable::kPlaceholder;
  return is_pointwise || has(kOthers, name) ? Replayable::kAlways : Replayable::kNever;
}

bool is_replayable_on_gpu(const c10::FunctionSchema& schema, Replayable on_cpu, bool is_seeded) {
  const std::string_view name = bare_name(schema);
  return on_cpu != Replayable::kNever && !is_seeded && !has(kProducts, name) &&
         !has(kBackward, name) && name != "cumsum";
}

bool fills_first_argument(const c10::FunctionSchema& schema) {
  return schema.name().ends_with('_') && has(kFills, bare_name(schema));
}

} // namespace elbowroom::torch_adapter
