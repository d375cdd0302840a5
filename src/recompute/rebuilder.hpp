#pragma once

#include "recompute/draft.hpp"
#include "recompute/dropper.hpp"

namespace elbowroom {

/// Replays recipes until a dropped value has its bytes again. One thread does so at a time.
///
/// Every call takes the ledger's lock held, and may let go of it. `thread` holds no leases.
class Rebuilder {
public:
  Rebuilder(Ledger& ledger, Allocator& allocator, RecipeGraph& graph, Dropper& dropper)
      : ledger_(ledger), allocator_(allocator), graph_(graph), dropper_(dropper) {}

  /// `value` is in use. False, with `thread.shortage` set, if a recipe does not fit. Throws
  /// `std::runtime_error` if one gives other bytes than it did. The value stays dropped in both
  /// cases.
  [[nodiscard]] bool rebuild(Lock& lock, ThreadState& thread, Value& value);

  /// Rebuilds, for good, up to `most` of the tensors that need `value`, if it is a source. It is
  /// then this thread's turn.
  [[nodiscard]] bool settle_dependents(Lock& lock, ThreadState& thread, Value& value,
                                       Bytes most = SIZE_MAX);

  /// No value may be overwritten, and no recipe forgotten, during a rebuild.
  void wait_for_turn(Lock& lock);

  /// Frees the blocks that the graph has let go of.
  void free_released(Lock& lock);

private:
  class Turn;
  class Replay;

  Ledger& ledger_;
  Allocator& allocator_;
  RecipeGraph& graph_;
  Dropper& dropper_;
  bool is_busy_ = false;
};

} // namespace elbowroom
