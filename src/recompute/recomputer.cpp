#include "recompute/recomputer.hpp"

namespace elbowroom {
namespace {

using Kind = StorageAccess::Kind;
using Prospect = Recordable::Prospect;

/// Recipes lie outside the budget. A long chain is worth keeping only if nothing can be spilled.
constexpr Bytes kMostFootprint = 32 * kMiB;
constexpr Bytes kMostFootprintWithoutSpilling = 128 * kMiB;

/// What a recipe may copy: batch norm's four vectors, and weights that are small beside the result.
Bytes copy_allowance(Bytes result) {
  return 4 * kLargestSmallBlock + std::min(result / 8, 4 * kMiB);
}

void use(Draft& draft, Value& value) {
  RecipeGraph::use(value);
  draft.used.push_back(&value);
}

bool is_followable(const Block* block, const StorageAccess& access) {
  return block != nullptr && access.is_watchable && !block->has_escaped &&
         AddressRange::sized(block->storage, block->requested) == access.storage;
}

Node::Input input_for(Value& value, const StorageAccess& access) {
  return {&value, access.span.begin - access.storage.begin, access.span.size()};
}

} // namespace

void Recomputer::install(Ledger& ledger, Allocator& allocator) {
  if (allocator.settings().recompute)
    ledger.recomputation = std::make_unique<Recomputer>(ledger, allocator);
}

void Recomputer::open(Draft& draft, const Operation& operation) const {
  draft.is_open = true;
  draft.prospect = ledger_.keeps_recipes && service_.is_running()
                       ? operation.prospect(traits_.queues_work)
                       : Prospect::kNone;
  draft.last_serial = ledger_.table.last_serial();
  draft.accesses.clear();
  draft.storages.clear();
  draft.target = {};
  operation.list_storages(draft.accesses);
  if (draft.accesses.size() > Recordable::kMostStorages)
    draft.prospect = Prospect::kNone;
}

bool Recomputer::prepare(Lock& lock, ThreadState& thread) {
  if (!ledger_.keeps_recipes && !graph_.has_recipes())
    return true;
  service_.start();
  // Another library may have replaced the handler since the last operator.
  if (ledger_.counts().dropped != 0 && traits_.is_addressable)
    FaultGate::install_handler();
  Draft& draft = draft_of(thread);
  open(draft, *thread.operation);
  release_outsized_sources(lock, thread);
  if (!rebuild_operands(lock, thread))
    return false;
  for (const StorageAccess& access : draft.accesses)
    if (access.kind != Kind::kRead && !overwrite(lock, thread, access))
      return false;
  if (draft.prospect != Prospect::kNone)
    list_inputs(draft);
  return true;
}

void Recomputer::join_late(ThreadState& thread) {
  if (!ledger_.keeps_recipes)
    return;
  service_.start();
  Draft& draft = draft_of(thread);
  open(draft, *thread.operation);
  for (const StorageAccess& access : draft.accesses)
    if (ledger_.table.find_own(access.span.begin) != nullptr)
      draft.prospect = Prospect::kNone;
}

/// A freed source is not worth keeping for tensors that are much smaller, such as a slice's copy.
/// Nothing can be replayed inside a free, so that waits until here.
void Recomputer::release_outsized_sources(Lock& lock, ThreadState& thread) {
  for (const Address address : std::exchange(newly_kept_, {})) {
    const Block* const block = ledger_.table.find_own(address);
    if (block == nullptr || block->value == nullptr || block->value->is_live)
      continue;
    const RecipeGraph::Use in_use(graph_, *block->value);
    if (!rebuilder_.settle_dependents(lock, thread, *block->value, block->requested / 2))
      thread.shortage.reset();
  }
  rebuilder_.free_released(lock);
}

bool Recomputer::rebuild_operands(Lock& lock, ThreadState& thread) {
  Draft& draft = draft_of(thread);
  for (const StorageAccess& access : draft.accesses)
    if (const Block* const block = ledger_.table.find_own(access.span.begin);
        block && block->value != nullptr)
      use(draft, *block->value);
  return std::all_of(draft.used.begin(), draft.used.end(),
                     [&](Value* value) { return rebuilder_.rebuild(lock, thread, *value); });
}

bool Recomputer::overwrite(Lock& lock, ThreadState& thread, const StorageAccess& access) {
  Draft& draft = draft_of(thread);
  Block* block = ledger_.table.find_own(access.span.begin);
  Value* overwritten = nullptr;
  // Another thread may be writing another part of the block.
  for (; block != nullptr && block->value != nullptr;
       block = ledger_.table.find_own(access.span.begin)) {
    Value& old = *block->value;
    use(draft, old);
    if (!rebuilder_.rebuild(lock, thread, old) || !rebuilder_.settle_dependents(lock, thread, old))
      return false;
    if (old.is_live)
      graph_.note_overwrite(*(overwritten = &old));
  }
  if (block == nullptr)
    return true;
  if (access.kind != Kind::kSideEffect && !is_followable(block, access))
    draft.prospect = Prospect::kNone;
  Value& value = graph_.add(*block);
  value.is_being_written = true;
  use(draft, value);
  draft.written.push_back(&value);
  if (access.kind != Kind::kSideEffect)
    draft.target = {&access, overwritten, &value};
  return true;
}

/// An operator with a prospect writes one argument at most, side effects aside.
void Recomputer::list_inputs(Draft& draft) {
  for (const StorageAccess& access : draft.accesses) {
    Block* const block =
        access.kind == Kind::kRead ? ledger_.table.find_own(access.span.begin) : nullptr;
    if (!is_followable(block, access))
      continue;
    Value& value = block->value != nullptr ? *block->value : graph_.add(*block);
    use(draft, value);
    draft.node.inputs.push_back(input_for(value, access));
    draft.storages.push_back(access.storage.begin);
  }
  const auto [target, before, after] = draft.target;
  if (target == nullptr)
    return;
  draft.storages.push_back(target->storage.begin);
  draft.node.target = target->kind == Kind::kFill ? Node::Target::kFill : Node::Target::kUpdate;
  if (target->kind == Kind::kFill)
    return;
  if (before == nullptr || before->producer == nullptr)
    draft.prospect = Prospect::kNone;
  else
    draft.node.inputs.push_back(input_for(*before, *target));
}

/// Under the lock, so that no capture begins meanwhile: a wait would spoil it.
void Recomputer::wait_to_be_timed(const Draft& draft) const {
  if (!draft.known_seconds && ledger_.freezes == 0)
    (void)ledger_.device.drain();
}

void Recomputer::start_clock(ThreadState& thread) {
  Draft& draft = draft_of(thread);
  if (draft.prospect == Prospect::kNone)
    return;
  draft.known_seconds.reset();
  if (traits_.queues_work) {
    draft.call = mixed(mixed(0, thread.operation->id()), thread.working_set.operand_bytes());
    draft.known_seconds = queued_times_.find(draft.call);
    wait_to_be_timed(draft);
  }
  draft.started = allocator_.settings().operator_clock();
  draft.stalled_before = ledger_.totals.stalled;
}

void Recomputer::describe(ThreadState& thread, const Operation& operation, bool succeeded) {
  Draft& draft = draft_of(thread);
  if (!draft.is_open)
    return;
  operation.watch_storages(
      allocator_.settings().drop_always || !traits_.is_addressable ? 1 : kLargestSmallBlock + 1);
  if (!succeeded || draft.prospect == Prospect::kNone)
    return;
  if (traits_.queues_work) {
    const Lock lock(ledger_.mutex);
    wait_to_be_timed(draft);
  }
  const auto ended = allocator_.settings().operator_clock();
  draft.node.seconds = std::chrono::duration<double>(ended - draft.started).count();
  draft.results.clear();
  operation.list_result_storages(draft.results);
  Bytes largest = 0;
  for (const AddressRange result : draft.results)
    if (ledger_.heap.addresses().contains(result.begin))
      largest = std::max(largest, result.size());
  if (largest < padding_.smallest_recorded())
    return;
  try {
    draft.node.recipe = operation.make_recipe(draft.storages, copy_allowance(largest));
  } catch (const std::bad_alloc&) { // NOLINT(bugprone-empty-catch)
    // A recipe copies operands, outside the arena. The operator is done, and can do without one.
  }
}

/// Another thread may have written or exposed an operand while the operator ran.
bool Recomputer::list_outputs(Draft& draft) {
  Node& node = draft.node;
  for (const Node::Input& input : node.inputs) {
    const bool is_overwritten =
        node.target == Node::Target::kUpdate && &input == &node.inputs.back();
    if (is_overwritten ? input.value->producer == nullptr
                       : !input.value->is_live || input.value->is_being_written)
      return false;
  }
  if (node.target != Node::Target::kNew) {
    node.outputs = {draft.target.after};
    return draft.target.after->is_live;
  }
  bool has_output = false;
  for (const AddressRange result : draft.results) {
    Block* const block = result.empty() ? nullptr : ledger_.table.find_own(result.begin);
    const bool is_new = is_followable(block, {result, result, Kind::kFill, true}) &&
                        block->trail.serial > draft.last_serial && block->value == nullptr;
    node.outputs.push_back(is_new ? &graph_.add(*block) : nullptr);
    has_output = has_output || is_new;
  }
  return has_output;
}

void Recomputer::finish(Lock& lock, ThreadState& thread) {
  Draft& draft = draft_of(thread);
  if (!std::exchange(draft.is_open, false))
    return;
  if (draft.prospect != Prospect::kNone && draft.node.seconds != 0) {
    const std::chrono::duration<double> stalled = ledger_.totals.stalled - draft.stalled_before;
    draft.node.seconds = draft.known_seconds.value_or(
        std::max(draft.node.seconds - stalled.count(), draft.node.seconds / 16));
    if (traits_.queues_work && !draft.known_seconds)
      queued_times_.note(draft.call, draft.node.seconds);
  }
  // Once recipes are no longer kept, and there are none, operators stop declaring their writes.
  if (draft.node.recipe && ledger_.keeps_recipes &&
      graph_.trim_to(ledger_.tier != nullptr ? kMostFootprint : kMostFootprintWithoutSpilling) &&
      list_outputs(draft)) {
    draft.node.need = thread.working_set.operand_bytes() + thread.working_set.peak_made_bytes();
    graph_.record(std::move(draft.node));
  }
  draft.node = {};
  thread.replay_operands.clear();
  thread.replay_need = 0;
  draft.prospect = Prospect::kNone;
  for (Value* const value : draft.written)
    value->is_being_written = false;
  draft.written.clear();
  for (Value* const value : draft.used)
    graph_.end_use(*value);
  draft.used.clear();
  rebuilder_.free_released(lock);
}

bool Recomputer::take_freed(Lock& lock, Block& block) {
  if (std::exchange(block.is_taken_over, false))
    return true;
  if (block.value != nullptr && graph_.note_free(*block.value)) {
    allocator_.note_death(block);
    newly_kept_.push_back(block.range.begin);
  } else {
    allocator_.free(lock, block);
  }
  rebuilder_.free_released(lock);
  return true;
}

Recomputation::Status Recomputer::status_of(const Block& block) const {
  const Value* const value = block.value;
  if (value == nullptr)
    return {};
  return {!value->is_live, value->uses != 0, value->needs != 0, value->producer != nullptr};
}

} // namespace elbowroom
