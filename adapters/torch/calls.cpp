#include "calls.hpp"

#include "adoption.hpp"
#include "operands.hpp"
#include "side_effects.hpp"

#include <ATen/Parallel.h>
#include <ATen/core/List.h>
#include <ATen/core/Tensor.h>

#include <numeric>

namespace elbowroom::torch_adapter {
namespace {

using Stack = std::vector<c10::IValue>;
using BoxedKernel = c10::function_ref<void(Stack&)>;

thread_local bool is_inside = false;

/// Set only around the kernel: a finalizer that the collector runs starts operators of its own.
struct Inside {
  Inside() { is_inside = true; }
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;
  ~Inside() { is_inside = false; }
};

void offer(const c10::TensorImpl& tensor) {
  if (c10::StorageImpl* const storage = host_storage(tensor))
    offer_for_adoption(*storage);
}

class TypedCall final : public Operation {
public:
  TypedCall(const OperatorTraits& traits, std::span<const c10::TensorImpl* const> arguments,
            c10::function_ref<const c10::TensorImpl*()> kernel)
      : Operation(traits.name.c_str(), traits.id, traits.is_repeatable),
        arguments_(arguments.first(traits.uses_operands ? arguments.size() : 0)), kernel_(kernel) {}

  void list_operands(std::vector<Operand>& operands) const override {
    for (std::size_t index = 0; index < arguments_.size(); ++index)
      if (arguments_[index] != nullptr)
        add_operand(*arguments_[index], index, operands);
  }

  void list_results(std::vector<Operand>& results) const override {
    if (result_ != nullptr)
      add_operand(*result_, kFirstResult, results);
  }

  void offer_storages() const override {
    for (const c10::TensorImpl* tensor : arguments_)
      if (tensor != nullptr)
        offer(*tensor);
  }

  void attempt() override {
    const Inside inside;
    result_ = kernel_();
  }

  void rewind() override {}

private:
  std::span<const c10::TensorImpl* const> arguments_;
  c10::function_ref<const c10::TensorImpl*()> kernel_;
  const c10::TensorImpl* result_ = nullptr;
};

/// A boxed kernel consumes its arguments, so they are kept here and pushed for each attempt.
class BoxedCall final : public Operation {
public:
  BoxedCall(const OperatorTraits& traits, Stack& stack, BoxedKernel kernel)
      : Operation(traits.name.c_str(), traits.id, traits.is_repeatable), traits_(traits),
        stack_(stack), base_(stack.size() - traits.argument_count),
        arguments_(std::make_move_iterator(stack.begin() + static_cast<std::ptrdiff_t>(base_)),
                   std::make_move_iterator(stack.end())),
        kernel_(kernel) {}

  void list_operands(std::vector<Operand>& operands) const override {
    for_tensors(used_arguments(), [&](const c10::TensorImpl& tensor, std::size_t position) {
      add_operand(tensor, position, operands);
    });
  }

  void list_results(std::vector<Operand>& results) const override {
    for_tensors(std::span(stack_).subspan(base_),
                [&](const c10::TensorImpl& tensor, std::size_t position) {
                  add_operand(tensor, kFirstResult + position, results);
                });
  }

  void offer_storages() const override {
    for_tensors(used_arguments(),
                [](const c10::TensorImpl& tensor, std::size_t) { offer(tensor); });
  }

  void attempt() override {
    const Inside inside;
    if (traits_.is_random || !traits_.running_statistics.empty())
      side_effects_ = std::make_unique<SideEffects>(traits_, arguments_);
    stack_.resize(base_);
    stack_.insert(stack_.end(), arguments_.begin(), arguments_.end());
    kernel_(stack_);
  }

  void rewind() override {
    if (side_effects_)
      side_effects_->undo();
  }

private:
  [[nodiscard]] std::span<const c10::IValue> used_arguments() const {
    return {arguments_.data(), traits_.uses_operands ? arguments_.size() : 0};
  }

  const OperatorTraits& traits_;
  Stack& stack_;
  std::size_t base_;
  c10::SmallVector<c10::IValue, 8> arguments_;
  BoxedKernel kernel_;
  std::unique_ptr<SideEffects> side_effects_;
};

Stack slice_of(std::span<const c10::IValue> arguments, std::size_t first, std::size_t last) {
  Stack slice(arguments.begin(), arguments.end());
  for (c10::IValue& argument : slice) {
    if (!argument.isTensorList() || argument.toListRef().empty())
      continue;
    c10::List<at::Tensor> part;
    for (const c10::IValue& tensor : argument.toListRef().slice(first, last - first))
      part.push_back(tensor.toTensor());
    argument = std::move(part);
  }
  return slice;
}

/// Bytes at each index of the lists. Empty if their lengths differ, which the kernel will report.
std::vector<Bytes> sizes_by_index(std::span<const c10::IValue> arguments) {
  std::vector<Bytes> sizes(arguments.front().toListRef().size());
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensorList() || argument.toListRef().empty())
      continue;
    const auto tensors = argument.toListRef();
    if (tensors.size() != sizes.size())
      return {};
    for (std::size_t index = 0; index < sizes.size(); ++index)
      sizes[index] += span_of(*tensors[index].unsafeToTensorImpl()).size();
  }
  return sizes;
}

/// A fused optimizer's lists hold every parameter four times over. Slices of an eighth of the
/// budget leave room to read the next while one runs. False if there is no need.
bool run_in_slices(const OperatorTraits& traits, Stack& stack, BoxedKernel kernel) {
  const std::span arguments = std::span(stack).last(traits.argument_count);
  const std::vector<Bytes> sizes = sizes_by_index(arguments);
  // A trace's smallest workable budget must not depend on the budget that it was recorded in.
  const Bytes most = runtime->observer() != nullptr ? kMiB : runtime->budget() / 8;
  if (std::accumulate(sizes.begin(), sizes.end(), Bytes{0}) <= most)
    return false;
  for (std::size_t first = 0, last = 0; first < sizes.size(); first = last) {
    Bytes size = sizes[last++];
    for (; last < sizes.size() && size + sizes[last] <= most; ++last)
      size += sizes[last];
    Stack slice = slice_of(arguments, first, last);
    BoxedCall call(traits, slice, kernel);
    runtime->run(call);
  }
  stack.resize(stack.size() - traits.argument_count);
  return true;
}

} // namespace

/// An OpenMP worker must neither wait for the operator that it serves nor take the GIL.
bool is_nested() {
  return is_inside || at::in_parallel_region();
}

void run_typed(const OperatorTraits& traits, std::span<const c10::TensorImpl* const> arguments,
               c10::function_ref<const c10::TensorImpl*()> kernel) {
  TypedCall call(traits, arguments, kernel);
  runtime->run(call);
}

void run_boxed(const OperatorTraits& traits, Stack& stack, BoxedKernel kernel) {
  if (traits.is_sliceable && run_in_slices(traits, stack, kernel))
    return;
  BoxedCall call(traits, stack, kernel);
  runtime->run(call);
}

} // namespace elbowroom::torch_adapter
