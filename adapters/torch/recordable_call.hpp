#pragma once

#include "recipe.hpp"

#include <c10/util/FunctionRef.h>

namespace elbowroom::torch_adapter {

/// Answers recomputation's questions about a call, boxed or not.
class RecordableCall : public Operation {
public:
  [[nodiscard]] Prospect prospect(bool is_on_gpu) const final;
  void list_storages(std::vector<StorageAccess>& storages) const final;
  void watch_storages(Bytes smallest) const final;
  void list_result_storages(std::vector<AddressRange>& results) const final;
  [[nodiscard]] std::unique_ptr<Recipe> make_recipe(std::span<const Address> storages,
                                                    Bytes allowance) const final;

protected:
  /// `index` is that of the argument or result which the tensor is, or is in.
  using Visit = c10::function_ref<void(const c10::TensorImpl& tensor, std::size_t index)>;

  RecordableCall(const OperatorTraits& traits, bool is_repeatable)
      : Operation(traits.name.c_str(), traits.id, is_repeatable), traits_(traits) {}
  ~RecordableCall() = default;

  virtual void visit_arguments(Visit visit) const = 0;
  virtual void visit_results(Visit visit) const = 0;
  virtual void write_arguments(RecipeWriter& writer) const = 0;

  const OperatorTraits& traits_;
};

} // namespace elbowroom::torch_adapter
