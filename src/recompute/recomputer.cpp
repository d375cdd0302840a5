// What happens around an operator. Accesses that are no operator's are in escapes.cpp.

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

Recomputer::Recomputer(Ledger& ledger, Allocator& allocator)
    : ledger_(ledger), allocator_(allocator), graph_(ledger.recipes),
      rebuilder_(ledger, allocator) {}

Block* Recomputer::block_at(Address address) const {
  Block* const block = ledger_.table.find(AddressRange::sized(address, 1));
  return block != nullptr && !block->is_slab() && !block->adopted_pages ? block : nullptr;
}

void Recomputer::open(Draft& draft, const Operation& operation) const {
  draft.is_open = true;
  draft.prospect = ledger_.keeps_recipes && service_.is_running() ? operation.prospect(is_gpu())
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
  start_serving();
  // Another library may have replaced the handler since the last operator.
  if (ledger_.totals.dropped != 0 && !is_gpu())
    FaultGate::install_handler();
  Draft& draft = thread.draft;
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
  start_serving();
  Draft& draft = thread.draft;
  open(draft, *thread.operation);
  for (const StorageAccess& access : draft.accesses)
    if (block_at(access.span.begin) != nullptr)
      draft.prospect = Prospect::kNone;
}

/// A freed source is not worth keeping for tensors that are much smaller, such as a slice's copy.
/// Nothing can be replayed inside a free, so that waits until here.
void Recomputer::release_outsized_sources(Lock& lock, ThreadState& thread) {
  for (const Address address : std::exchange(newly_kept_, {})) {
    const Block* const block = block_at(address);
    if (block == nullptr || block->value == nullptr || block->value->is_live)
      continue;
    const RecipeGraph::Use in_use(graph_, *block->value);
    if (!settle_dependents(lock, thread, *block->value, block->requested / 2))
      thread.shortage.reset();
  }
  rebuilder_.free_released(lock);
}

bool Recomputer::rebuild_operands(Lock& lock, ThreadState& thread) {
  Draft& draft = thread.draft;
  for (const StorageAccess& access : draft.accesses)
    if (const Block* const block = block_at(access.span.begin); block && block->value != nullptr)
      use(draft, *block->value);
  return std::all_of(draft.used.begin(), draft.used.end(),
                     [&](Value* value) { return rebuilder_.rebuild(lock, thread, *value); });
}

/// Rebuilds, for good, up to `most` of the tensors that need `value`, if it is a source. It is then
/// this thread's turn.
bool Recomputer::settle_dependents(Lock& lock, ThreadState& thread, Value& value, Bytes most) {
  for (rebuilder_.wait_for_turn(lock); value.producer == nullptr && value.needs != 0;) {
    Value& dependent = RecipeGraph::dependent_of(value);
    if (dependent.size > most)
      break;
    most -= dependent.size;
    const RecipeGraph::Use in_use(graph_, dependent);
    if (!rebuilder_.rebuild(lock, thread, dependent))
      return false;
    rebuilder_.wait_for_turn(lock);
    if (dependent.has_bytes)
      graph_.forget_recipe(dependent);
  }
  return true;
}

bool Recomputer::overwrite(Lock& lock, ThreadState& thread, const StorageAccess& access) {
  Draft& draft = thread.draft;
  Block* block = block_at(access.span.begin);
  Value* overwritten = nullptr;
  // Another thread may be writing another part of the block.
  for (; block != nullptr && block->value != nullptr; block = block_at(access.span.begin)) {
    Value& old = *block->value;
    use(draft, old);
    if (!rebuilder_.rebuild(lock, thread, old) || !settle_dependents(lock, thread, old))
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
    Block* const block = access.kind == Kind::kRead ? block_at(access.span.begin) : nullptr;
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
    (void)ledger_.order->drain();
}

void Recomputer::start_clock(ThreadState& thread) const {
  Draft& draft = thread.draft;
  if (draft.prospect == Prospect::kNone)
    return;
  draft.known_seconds.reset();
  if (is_gpu()) {
    draft.call = mixed(mixed(0, thread.operation->id()), thread.pins.operand_bytes());
    draft.known_seconds = gpu_times_.find(draft.call);
    wait_to_be_timed(draft);
  }
  draft.started = allocator_.settings().operator_clock();
  draft.stalled_before = ledger_.totals.stalled;
}

void Recomputer::describe(ThreadState& thread, const Operation& operation, bool succeeded) const {
  Draft& draft = thread.draft;
  if (!draft.is_open)
    return;
  operation.watch_storages(allocator_.settings().drop_always || is_gpu() ? 1
                                                                          : kLargestSmallBlock + 1);
  if (!succeeded || draft.prospect == Prospect::kNone)
    return;
  if (is_gpu()) {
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
  if (largest < allocator_.smallest_recorded())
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
    Block* const block = result.empty() ? nullptr : block_at(result.begin);
    const bool is_new = is_followable(block, {result, result, Kind::kFill, true}) &&
                        block->trail.serial > draft.last_serial && block->value == nullptr;
    node.outputs.push_back(is_new ? &graph_.add(*block) : nullptr);
    has_output = has_output || is_new;
  }
  return has_output;
}

void Recomputer::finish(Lock& lock, ThreadState& thread) {
  Draft& draft = thread.draft;
  if (!std::exchange(draft.is_open, false))
    return;
  if (draft.prospect != Prospect::kNone && draft.node.seconds != 0) {
    const std::chrono::duration<double> stalled = ledger_.totals.stalled - draft.stalled_before;
    draft.node.seconds = draft.known_seconds.value_or(
        std::max(draft.node.seconds - stalled.count(), draft.node.seconds / 16));
    if (is_gpu() && !draft.known_seconds)
      gpu_times_.note(draft.call, draft.node.seconds);
  }
  // Once recipes are no longer kept, and there are none, operators stop declaring their writes.
  if (draft.node.recipe && ledger_.keeps_recipes &&
      graph_.trim_to(spills() ? kMostFootprint : kMostFootprintWithoutSpilling) &&
      list_outputs(draft)) {
    draft.node.need = thread.pins.operand_bytes() + thread.pins.peak_made_bytes();
    graph_.record(std::move(draft.node));
  }
  draft.node = {};
  draft.replay_operands.clear();
  draft.replay_need = 0;
  draft.prospect = Prospect::kNone;
  for (Value* const value : draft.written)
    value->is_being_written = false;
  draft.written.clear();
  for (Value* const value : draft.used)
    graph_.end_use(*value);
  draft.used.clear();
  rebuilder_.free_released(lock);
}

void Recomputer::free(Lock& lock, Block& block) {
  if (std::exchange(block.is_taken_over, false))
    return;
  if (block.value != nullptr && graph_.note_free(*block.value)) {
    allocator_.note_death(block);
    newly_kept_.push_back(block.range.begin);
  } else {
    allocator_.free(lock, block);
  }
  rebuilder_.free_released(lock);
}

} // namespace elbowroom
