#pragma once

#include "analysis/explanation.hpp"
#include "analysis/tally.hpp"
#include "analysis/tracker.hpp"
#include "policy/live_count.hpp"

#include <memory>

namespace elbowroom::analysis {

/// A block as its site sees it. Times are in the site's passes.
struct Stay {
  std::uint32_t born;
  std::uint32_t last_use;
  std::uint32_t last_large_use; ///< not through a small view
  bool leads : 1;               ///< the first block of its pass
  bool was_revisited : 1;       ///< used after it had lain unused for two passes
  bool is_exposed : 1;
  bool ends_as_small_view : 1; ///< since its own pass
};

/// What one site leaks.
struct Leak {
  Finding::Kind kind;
  Bytes bytes;
  std::uint64_t passes;
  Bytes kept_at_end;
  Tally<TextId> holders;
};

/// A place in the program that allocates: a whole stack, an operator, and one of its results.
/// Each time that the program comes by is a pass.
class LeakSite {
public:
  LeakSite(StackId made_at, TextId made_by, std::uint16_t on_device)
      : stack(made_at), maker(made_by), device(on_device) {}

  /// The clocks that a site goes by.
  struct Now {
    /// A new pass starts only if this has changed.
    std::uint64_t epoch;
    Bytes most_outside;     ///< the process's own memory, at its highest so far
    std::uint64_t searches; ///< for holders
  };

  [[nodiscard]] Stay note_birth(const Now& now, Bytes size);
  void note_use(Stay& stay, bool is_small);

  /// An operator takes or returns a tensor on the block, which may be a small view.
  void note_extent(Stay& stay, bool is_small) const;

  /// The block's address leaves the framework. True if it is the site's first to do so.
  [[nodiscard]] bool note_exposure(Stay& stay, Bytes size);
  void note_outside(Bytes most_outside);
  [[nodiscard]] bool is_exposed() const { return is_exposed_; }

  /// `own_collections` counts the finished collections that the arena did not ask for.
  void note_death(const Stay& stay, const Died& death, std::uint64_t searches,
                  std::uint64_t own_collections);

  [[nodiscard]] std::optional<Leak> verdict() const;

  StackId stack;
  TextId maker;
  std::uint16_t device;

private:
  /// A block that was alive for two passes after its last large use.
  struct Stale {
    Bytes size : 62;
    bool leads : 1;
    bool is_at_end : 1;
    std::uint32_t last_use;
    std::uint32_t last_large_use;
    std::uint32_t died;
  };

  /// The bytes of stale blocks that speak for each kind of leak.
  struct Votes {
    Bytes all = 0;
    Bytes reachable = 0;
    Bytes hidden = 0;
    Bytes graph = 0;
  };

  /// What the collector has freed since it last ran of its own accord: without the arena's
  /// collections, that would have been alive together.
  struct Garbage {
    std::uint64_t epoch = 0;
    std::uint64_t passes = 0;
    Bytes bytes = 0;
    std::uint64_t most_passes = 0;
    Bytes most_bytes = 0;
    std::uint64_t stale_passes = 0;
    Tally<TextId> holders;
  };

  /// Most sites never need this.
  struct Evidence {
    std::deque<Stale> stale;
    Votes seen;    ///< by a search for holders
    Votes guessed; ///< from what operators did
    Garbage garbage;
    Tally<TextId> holders;
  };

  Evidence& evidence();
  void note_searches(std::uint64_t searches);
  void note_garbage(const Stay& stay, const TracedBlock& block, std::uint64_t own_collections);
  [[nodiscard]] std::optional<Leak> pile_up(Finding::Kind kind) const;

  std::uint32_t passes_ = 0;
  std::uint32_t passes_at_search_ = 0;
  std::uint32_t revisits_ = 0;
  bool has_grown_since_revisit_ = false;
  bool is_exposed_ = false;
  bool is_copied_out_ = false;
  Bytes exposed_ = 0;
  LiveCount alive_;
  Now latest_{};
  std::unique_ptr<Evidence> evidence_;
};

} // namespace elbowroom::analysis
