#pragma once

#include "core/thread_state.hpp"
#include "recompute/recipe_graph.hpp"

#include <chrono>

namespace elbowroom {

/// What a thread's operator has to do with the recipe graph, from its admission to its end.
struct Draft {
  bool is_open = false;
  /// `kNone` if no recipe is to be made.
  Recordable::Prospect prospect = Recordable::Prospect::kNone;
  std::vector<StorageAccess> accesses;
  std::vector<Value*> used;
  /// The new values of the blocks that it writes.
  std::vector<Value*> written;
  /// The argument that it works on in place, if any.
  struct {
    const StorageAccess* access = nullptr;
    Value* before = nullptr;
    Value* after = nullptr;
  } target;
  Node node;
  /// Those of the node's inputs, and then that of a block which it fills.
  std::vector<Address> storages;
  std::vector<AddressRange> results;
  /// Blocks with a higher serial were made after it began.
  std::uint64_t last_serial = 0;
  std::chrono::steady_clock::time_point started;
  std::chrono::nanoseconds stalled_before{};
  /// Where work is queued: its key in `QueuedTimes`, and what that said.
  std::uint64_t call = 0;
  std::optional<double> known_seconds;
};

inline Draft& draft_of(ThreadState& thread) {
  if (!thread.draft)
    thread.draft = std::make_shared<Draft>();
  return *thread.draft;
}

} // namespace elbowroom
