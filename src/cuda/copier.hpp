#pragma once

#include "base/mutex.hpp"
#include "cuda/streams.hpp"

#include <span>

namespace elbowroom::cuda {

/// Copies whole pages on streams of its own, beside the program's kernels. Thread-safe.
class Copier {
public:
  struct Copy {
    Address to;
    Address from;
  };

  Copier(Context& context, Streams& streams) : context_(context), streams_(streams) {}
  Copier(const Copier&) = delete;
  Copier& operator=(const Copier&) = delete;
  ~Copier();

  /// Returns once they are done. No other work may be using the pages.
  [[nodiscard]] bool copy(std::span<const Copy> copies);
  [[nodiscard]] bool copy(Copy one) { return copy({&one, 1}); }

  /// The same for a fill by the GPU itself.
  [[nodiscard]] bool fill(Address page, unsigned word);

private:
  template <class Queue>
  [[nodiscard]] bool run(Queue queue);

  Context& context_;
  Streams& streams_;
  Mutex mutex_;
  std::vector<void*> idle_;
  /// A copy's end was never seen, and it may still be running.
  bool needs_drain_ = false;
};

} // namespace elbowroom::cuda
