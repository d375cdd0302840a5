#include "api/process_runtime.hpp"

#include <pthread.h>

namespace elbowroom {
namespace {

ProcessRuntime* instance = nullptr;

/// A plain pointer, retired through a key: tensors are freed in other threads' destructors too.
thread_local ThreadState* thread_state = nullptr;
pthread_key_t thread_key;

} // namespace

ProcessRuntime::ProcessRuntime(const Options& options, HostLanguage& language)
    : host_(options, language), arena_(*host_), addresses_(arena_.addresses()) {}

ProcessRuntime& ProcessRuntime::start(const Options& options, HostLanguage& language) {
  if (instance != nullptr)
    throw std::logic_error("elbowroom has already started in this process");
  instance = new ProcessRuntime(options, language);

  ::pthread_key_create(&thread_key, [](void* /*state*/) {
    const std::unique_ptr<ThreadState> state(std::exchange(thread_state, nullptr));
    if (!instance->is_child_)
      instance->arena_.retire(*state);
  });
  ::pthread_atfork(
      [] {
        if (instance->is_child_)
          return;
        const Statistics figures = instance->arena_.statistics();
        instance->arena_.before_fork();
        instance->at_fork_ = figures;
      },
      [] {
        if (!instance->is_child_)
          instance->arena_.after_fork();
      },
      [] { instance->is_child_ = true; });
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

void ProcessRuntime::raise(const OutOfMemory& error) const {
  if (raise_ != nullptr)
    raise_(error.what());
}

void* ProcessRuntime::allocate(Bytes size) {
  if (is_child_) [[unlikely]]
    return nullptr;
  try {
    return pointer_to(arena_.allocate(this_thread(), size));
  } catch (const OutOfMemory& error) {
    raise(error);
    throw;
  }
}

void ProcessRuntime::free(void* pointer) {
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
    raise(error);
    throw;
  }
}

bool ProcessRuntime::adopt(AddressRange storage) {
  return !is_child_ && arena_.adopt(storage);
}

void ProcessRuntime::disown(Address storage, bool keeps_bytes) {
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

} // namespace elbowroom
