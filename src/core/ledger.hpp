#pragma once

#include "heap/heap.hpp"
#include "recompute/recipe_graph.hpp"
#include "policy/spill_price.hpp"
#include "trace/recorder.hpp"

#include <chrono>
#include <condition_variable>
#include <mutex>

namespace elbowroom {

struct Statistics {
  Bytes budget = 0;
  Bytes live = 0; ///< asked for, resident or not
  Bytes peak_live = 0;
  Bytes reserved = 0; ///< pages held
  Bytes peak_reserved = 0;
  Bytes in_use = 0; ///< pages held, less those cached
  Bytes peak_in_use = 0;
  Bytes spilled = 0;  ///< written, in all
  Bytes restored = 0; ///< read back, in all
  Bytes on_disk = 0;  ///< pages that are spilled now
  Bytes spill_file = 0;
  Bytes recomputed = 0; ///< in all
  Bytes dropped = 0;    ///< pages that are dropped now
  Bytes adopted = 0;
  Bytes lent = 0; ///< counted among the pages held, and held by others
  Bytes peak_faulted_in = 0;
  std::uint64_t smaller_workspaces = 0;
  std::uint64_t collections = 0;
  std::chrono::nanoseconds stalled{};
  std::chrono::nanoseconds faulting{}; ///< a part of `stalled`, once an arena has reported it
  std::chrono::nanoseconds recomputing{};
};

using Lock = std::unique_lock<std::mutex>;

class Unlocked {
public:
  explicit Unlocked(Lock& lock) : lock_(lock) { lock_.unlock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { lock_.lock(); }

private:
  Lock& lock_;
};

/// The state that an arena's parts share, under its one lock.
///
/// Whenever the lock is free, `heap.cache().held()` is at most `limit`, unless the limit has just
/// been lowered. No thread that holds the lock waits for I/O or for the host language.
struct Ledger {
  Ledger(PageBackend& pages, Bytes address_space)
      : backend(pages), heap(pages, address_space), table(heap.addresses()) {}

  [[nodiscard]] Bytes in_use() const { return heap.cache().in_use(); }
  [[nodiscard]] Bytes room() const { return limit - std::min(limit, in_use()); }
  [[nodiscard]] Bytes live() const { return large_live + heap.slabs().taken(); }

  /// What can never be spilled, whichever operator is running.
  [[nodiscard]] Bytes immovable() const { return totals.lent + beyond(anchored, made); }

  void note_peaks() {
    totals.peak_live = std::max(totals.peak_live, live());
    totals.peak_in_use = std::max(totals.peak_in_use, in_use());
    totals.peak_reserved = std::max(totals.peak_reserved, heap.cache().held());
    recent_peak_reserved = std::max(recent_peak_reserved, heap.cache().held());
    note_pages();
  }

  /// Call it after the pages held, or those spilled or dropped, may have changed. What is lent is
  /// left out, since the trace has no blocks for it.
  void note_pages() {
    if (recorder != nullptr) [[unlikely]]
      recorder->note_pages(device, beyond(heap.cache().held(), totals.lent),
                           totals.on_disk + totals.dropped);
  }

  std::mutex mutex;
  /// Signalled when a transfer ends, or room is made.
  std::condition_variable changed;
  PageBackend& backend;
  Heap heap;
  BlockTable table;
  History history;
  LeakWatch leaks;
  RecipeGraph recipes;
  SpillPrice spill_price;
  /// Whether operators are being recorded in `recipes`.
  bool keeps_recipes = false;
  trace::Recorder* recorder = nullptr;
  trace::DeviceId device = trace::Recorder::kHost;
  /// Null on the host, where an operator's work is done when it returns.
  WorkOrder* order = nullptr;
  /// Whether kernels that nobody declared may be using any page. Never on the host.
  bool is_conservative = false;
  /// A clause. Empty if that holds only until the next operator.
  std::string why_untracked;
  /// Above zero while a graph is captured.
  int freezes = 0;
  Bytes limit = 0;
  Bytes large_live = 0;
  /// On the host: native code may take any block's address without a word, and give it to a system
  /// call. Nothing is then dropped, and a page is shared from its first eviction on.
  bool hides_pointers = false;
  /// See `ArenaSettings::pins_always`.
  bool pins_always = false;
  /// What page faults have brought back, in all, and the processor time that went to undoing it.
  Bytes faulted_in = 0;
  std::chrono::nanoseconds sweeping{};
  /// Where the last large block was made.
  const SourceLine* last_line = nullptr;
  Bytes pinned = 0;   ///< pages
  Bytes made = 0;     ///< blocks that running operators have made and still hold
  Bytes anchored = 0; ///< pages
  Bytes recent_peak_reserved = 0;
  Statistics totals;
};

} // namespace elbowroom
