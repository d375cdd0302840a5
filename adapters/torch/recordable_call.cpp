#include "recordable_call.hpp"

#include "calls.hpp"
#include "operands.hpp"
#include "write_watch.hpp"

#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

namespace elbowroom::torch_adapter {
namespace {

using Kind = StorageAccess::Kind;

Kind kind_of(const OperatorTraits& traits, const c10::TensorImpl& tensor, std::size_t index) {
  const auto& statistics = traits.running_statistics;
  if (std::find(statistics.begin(), statistics.end(), index) != statistics.end())
    return Kind::kSideEffect;
  if (!traits.writes(index))
    return Kind::kRead;
  return traits.fills && covers_storage(tensor) ? Kind::kFill : Kind::kUpdate;
}

void merge(StorageAccess& into, const StorageAccess& other) {
  into.span = {std::min(into.span.begin, other.span.begin),
               std::max(into.span.end, other.span.end)};
  into.is_watchable = into.is_watchable && other.is_watchable && into.kind != Kind::kSideEffect &&
                      other.kind != Kind::kSideEffect;
  into.kind = into.kind == other.kind ? into.kind : Kind::kUpdate;
}

} // namespace

Recordable::Prospect RecordableCall::prospect(bool is_on_gpu) const {
  const bool has_gradients = c10::GradMode::is_enabled();
  const Replayable when = traits_.replayable;
  if (when == Replayable::kNever || !can_watch_writes || has_modes() ||
      (is_on_gpu && !traits_.is_replayable_on_gpu) ||
      (when == Replayable::kWithGradients && !has_gradients) ||
      (when == Replayable::kOutsideAutocast &&
       !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCPU)))
    return Prospect::kNone;
  // Weights start as `empty`, and a dropout mask as `empty_like`.
  const bool may_be_weight = when == Replayable::kPlaceholder && traits_.uses_operands;
  return has_gradients && !may_be_weight ? Prospect::kGood : Prospect::kFaint;
}

/// An operator that cannot be replayed may have thousands of arguments, and need not merge them.
void RecordableCall::list_storages(std::vector<StorageAccess>& storages) const {
  if (!traits_.uses_operands)
    return;
  visit_arguments([&](const c10::TensorImpl& tensor, std::size_t index) {
    for_parts(tensor, 0, [&](const c10::TensorImpl& part, std::size_t /*position*/) {
      c10::StorageImpl* const storage = served_storage(part);
      if (storage == nullptr ||
          !(is_on_gpu(part) || arena_addresses.contains(address_of_bytes(*storage))))
        return;
      const Kind kind = kind_of(traits_, part, index);
      // An empty `out=` tensor is resized, and may then be written anywhere.
      const AddressRange span =
          part.numel() == 0 && kind != Kind::kRead ? extent_of(*storage) : span_of(part);
      if (span.empty())
        return;
      const StorageAccess access{extent_of(*storage), span, kind, is_watchable(*storage)};
      const auto same = traits_.replayable == Replayable::kNever || storages.size() > kMostStorages
                            ? storages.end()
                            : std::find_if(storages.begin(), storages.end(), [&](const auto& each) {
                                return each.storage.begin == access.storage.begin;
                              });
      if (same == storages.end())
        storages.push_back(access);
      else
        merge(*same, access);
    });
  });
}

void RecordableCall::watch_storages(Bytes smallest) const {
  const auto watch = [&](const c10::TensorImpl& tensor, std::size_t /*index*/) {
    for_parts(tensor, 0, [&](const c10::TensorImpl& part, std::size_t /*position*/) {
      c10::StorageImpl* const storage = served_storage(part);
      if (storage != nullptr && storage->nbytes() >= smallest)
        watch_for_writes(*storage);
    });
  };
  visit_arguments(watch);
  visit_results(watch);
}

void RecordableCall::list_result_storages(std::vector<AddressRange>& results) const {
  if (traits_.replayable == Replayable::kPlaceholder)
    return;
  visit_results([&](const c10::TensorImpl& tensor, std::size_t index) {
    c10::StorageImpl* const storage = served_storage(tensor);
    results.resize(index + 1);
    // Batch norm's fourth result is cuDNN's to use as it likes.
    const bool is_reserve = index == 3 && !traits_.running_statistics.empty();
    if (storage != nullptr && !is_reserve && is_watchable(*storage) &&
        (traits_.writes(0) || covers_storage(tensor)))
      results[index] = extent_of(*storage);
  });
}

std::unique_ptr<Recipe> RecordableCall::make_recipe(std::span<const Address> storages,
                                                    Bytes allowance) const {
  RecipeWriter writer(traits_, storages, allowance);
  write_arguments(writer);
  return writer.finish();
}

} // namespace elbowroom::torch_adapter
