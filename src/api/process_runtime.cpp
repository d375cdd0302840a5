#include "api/process_runtime.hpp"

#include <pthread.h>

namespace elbowroom {
namespace {

ProcessRuntime* instance = nullptr;

/// A plain pointer, retired through a key: tensors are freed in other threads' destructors too.
thread_local ThreadState* thread_state = nullptr;
pthread_key_t thread_key;

} // namespace

ProcessRuntime::ProcessRuntime(const Options& options, Program& program)
    : host_(options, program), arena_(*host_), addresses_(arena_.addresses()), program_(program) {
  if (trace::Recorder* const recorder = host_.recorder())
    recording_.emplace(*recorder, arena_, program);
}

ProcessRuntime& ProcessRuntime::start(const Options& options, Program& program) {
  if (instance != nullptr)
    throw std::logic_error("elbowroom has already started in this process");
  instance = new ProcessRuntime(options, program);

  ::pthread_key_create(&thread_key, [](void* /*state*/) {
    const std::unique_ptr<ThreadState> state(std::exchange(thread_state, nullptr));
    if (!instance->is_child_)
      instance->arena_.retire(*state);
  });
  ::pthread_atfork(
      [] {
        if (instance->is_child_)
          return;
        if (instance->recording_)
          instance->recording_->note_fork();
        const Statistics figures = instance->arena_.statistics();
        instance->arena_.before_fork();
        instance->at_fork_ = figures;
      },
      [] {
        if (!instance->is_child_)
          instance->arena_.after_fork();
      },
      [] {
        instance->is_child_ = true;
        if (instance->recording_)
          instance->recording_->abandon();
      });
  return *instance;
}

ThreadState& ProcessRuntime::this_thread() {
  return thread_state != nullptr ? *thread_state : enrol_thread();
}

[[gnu::noinline]] ThreadState& ProcessRuntime::enrol_thread() {
  thread_state = new ThreadState;
  ::pthread_setspecific(thread_key, thread_state);
  return *thread_state;
}

void ProcessRuntime::raise(const std::string& message) const {
  if (raise_ != nullptr)
    raise_(message.c_str());
}

/// The post-mortem goes before the last line, which says what to do.
void ProcessRuntime::refuse(const OutOfMemory& error, const analysis::Inventory& inventory) {
  if (recording_)
    recording_->note_refusal(error.request());
  std::string message = error.what();
  raise(message.insert(message.rfind('\n') + 1, inventory.post_mortem()));
}

void* ProcessRuntime::allocate(Bytes size) {
  if (is_child_) [[unlikely]]
    return nullptr;
  ThreadState& thread = this_thread();
  try {
    const Address block = arena_.allocate(thread, size);
    if (recording_) [[unlikely]]
      recording_->note_allocation(AddressRange::sized(block, size), trace::Birth::kAllocated);
    return pointer_to(block);
  } catch (const OutOfMemory& error) {
    // An operator's failure goes no further than `run`.
    if (thread.operation == nullptr)
      refuse(error, analysis::take_inventory(arena_.live_blocks(), std::nullopt, suspects()));
    raise(error.what());
    throw;
  }
}

void ProcessRuntime::free(void* pointer) {
  if (recording_) [[unlikely]]
    recording_->note_free(address_of(pointer));
  if (!is_child_) [[likely]]
    arena_.free(this_thread(), address_of(pointer));
}

void ProcessRuntime::run(Operation& operation) {
  ThreadState& thread = this_thread();
  if (is_child_ || thread.operation != nullptr) [[unlikely]]
    return operation.attempt();
  try {
    arena_.run(thread, operation);
  } catch (const OutOfMemory& error) {
    refuse(error, inventory());
    throw;
  }
}

bool ProcessRuntime::adopt(AddressRange storage) {
  if (is_child_ || !arena_.adopt(storage))
    return false;
  if (recording_)
    recording_->note_allocation(storage, trace::Birth::kAdopted);
  return true;
}

void ProcessRuntime::disown(Address storage, bool keeps_bytes) {
  if (recording_)
    recording_->note_free(storage);
  if (!is_child_)
    arena_.disown(storage, keeps_bytes);
}

void ProcessRuntime::expose(AddressRange span, Exposure exposure, bool is_about_to_be_used) {
  if (!is_child_)
    arena_.expose(span, exposure, is_about_to_be_used);
}

void ProcessRuntime::set_budget(std::optional<Bytes> budget) {
  if (!is_child_)
    arena_.set_budget(budget);
}

void ProcessRuntime::trim() {
  if (!is_child_)
    arena_.trim(this_thread());
}

Statistics ProcessRuntime::statistics() {
  if (is_child_)
    return at_fork_;
  // Blocks in a bin would count as live.
  arena_.retire(this_thread());
  return arena_.statistics();
}

std::vector<Suspect> ProcessRuntime::suspects() {
  return is_child_ ? std::vector<Suspect>() : arena_.suspects();
}

/// Searching the libraries takes a tenth of a second or more, so it has to be worth it.
analysis::Inventory ProcessRuntime::inventory() {
  auto held = program_.find_holders(Search::kThorough);
  const auto blocks = is_child_ ? std::vector<LiveBlock>() : arena_.live_blocks();
  if (held && is_significant(analysis::unexplained(blocks, *held), statistics().live))
    held = program_.find_holders(Search::kLibraries);
  if (held && recording_)
    recording_->note_holders(*held);
  return analysis::take_inventory(blocks, held, suspects());
}

} // namespace elbowroom
