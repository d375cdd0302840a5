#include "cuda/copier.hpp"

#include <algorithm>

namespace elbowroom::cuda {

Copier::~Copier() {
  for (void* stream : idle_)
    (void)CUDA_TRY(context_, cuStreamDestroy_v2, stream);
}

template <class Queue>
bool Copier::run(Queue queue) {
  std::unique_lock lock(mutex_);
  if (needs_drain_ && !streams_.drain())
    return false;
  needs_drain_ = false;
  void* stream = nullptr;
  if (idle_.empty()) {
    if (!CUDA_TRY(context_, cuStreamCreate, &stream, kNonBlockingStream))
      return false;
  } else {
    stream = idle_.back();
    idle_.pop_back();
  }
  lock.unlock();
  const bool is_queued = queue(stream);
  const bool has_ended = CUDA_TRY(context_, cuStreamSynchronize, stream) || streams_.drain();
  lock.lock();
  idle_.push_back(stream);
  if (!has_ended) {
    needs_drain_ = true;
    streams_.note_unknown_work();
  }
  return is_queued && has_ended;
}

/// Page by page: a copy across handles of mixed kinds has no documented behaviour.
bool Copier::copy(std::span<const Copy> copies) {
  return copies.empty() || run([&](void* stream) {
           return std::all_of(copies.begin(), copies.end(), [&](const Copy& each) {
             return CUDA_TRY(context_, cuMemcpyAsync, each.to, each.from, kPageSize, stream);
           });
         });
}

bool Copier::fill(Address page, unsigned word) {
  return run([&](void* stream) {
    return CUDA_TRY(context_, cuMemsetD32Async, page, word, kPageSize / sizeof word, stream);
  });
}

} // namespace elbowroom::cuda
