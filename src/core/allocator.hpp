#pragma once

#include "core/arena_settings.hpp"
#include "policy/collection_pacer.hpp"
#include "host/mapped_window.hpp"
#include "host/fault_sweeper.hpp"
#include "core/thread_state.hpp"

namespace elbowroom {

/// Makes and frees blocks within the limit, by reusing pages and by evicting. Nothing here calls
/// into the host language. Every call needs the ledger's lock held.
class Allocator {
public:
  Allocator(Ledger& ledger, SpillTier* tier, HostLanguage& language, ArenaSettings settings);

  /// Null on failure, with `thread.shortage` set.
  [[nodiscard]] Block* allocate(Lock& lock, ThreadState& thread, Bytes size);
  void free(Lock& lock, Block& block);

  /// A block on shared pages, which takes no room. Null if the tier cannot hold it. With `zeroed`,
  /// the pages that it has to itself are.
  [[nodiscard]] Block* allocate_shared(Bytes size, bool zeroed);

  /// Counts an adopted page that no operator has used yet. False if there is no room for it.
  [[nodiscard]] bool count_adopted(Lock& lock, Page& page);

  /// Starts the threads that undo page faults, unless they run.
  void watch_faults();

  /// See `Ledger::hides_pointers`. `cause` is a clause.
  void expect_hidden_pointers(const std::string& cause);

  /// Evicts until `size` more fits. False if it cannot.
  [[nodiscard]] bool make_room(Lock& lock, Bytes size);

  /// Once room could not be made.
  [[nodiscard]] bool may_overdraw(const ThreadState& thread) const {
    return thread.overdraft == Overdraft::kAlways ||
           (thread.overdraft == Overdraft::kWhileTierWorks && !pager_.is_in_trouble());
  }

  /// The limit, read afresh if it follows the machine and `size` more would not fit.
  Bytes limit_for(Bytes size);

  /// On the host: reads the limit afresh, unless it is fixed.
  void follow_machine(Bytes need);

  /// For a block that the program has freed, and the recipe graph keeps.
  void note_death(Block& block);

  /// An operator is recorded if it has a result of this size.
  [[nodiscard]] Bytes smallest_recorded();

  /// Empties a bin, and half fills it with blocks on resident pages. False as for `allocate`.
  [[nodiscard]] bool refill(Lock& lock, ThreadState& thread, std::size_t size_class);
  void drain(Lock& lock, SmallBin& bin, std::uint32_t keep);

  /// Counts an operator's adopted pages, and makes all its pinned pages resident.
  [[nodiscard]] bool bring_in(Lock& lock, ThreadState& thread);

  /// Pins the operands that `thread` has listed.
  void pin(ThreadState& thread);

  /// Counts `size` that others hold among the pages held. False if there is no room for it.
  [[nodiscard]] bool lend(Lock& lock, Bytes size, bool may_evict);
  void set_lent(Bytes size);

  [[nodiscard]] Shortage measure_shortage(const Pins& pins, Bytes request);

  [[nodiscard]] Shortage refusal_by_system(const Pins& pins, Bytes request);

  void disown(Lock& lock, Block& block, bool keeps_bytes);

  /// Evicts down to the new budget, or says why it cannot and keeps the old one.
  [[nodiscard]] std::optional<Shortage> set_budget(Lock& lock, std::optional<Bytes> budget);

  /// Whether operators need to declare what they use. Needs no lock.
  [[nodiscard]] bool is_tight() const { return is_tight_.load(std::memory_order_relaxed); }
  /// Whether there are any, or are about to be. Needs no lock.
  [[nodiscard]] bool has_recipes() const { return has_recipes_.load(std::memory_order_relaxed); }
  [[nodiscard]] Bytes limit() const { return published_limit_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool is_collection_due() const {
    return is_collection_due_.load(std::memory_order_relaxed);
  }
  [[nodiscard]] bool take_collection_due() { return is_collection_due_.exchange(false); }

  [[nodiscard]] bool is_budget_fixed() const { return budget_.fixed().has_value(); }
  [[nodiscard]] const ArenaSettings& settings() const { return settings_; }
  Pager& pager() { return pager_; }
  CollectionPacer& pacer() { return pacer_; }

  /// The threads whose operators are admitted.
  std::vector<ThreadState*>& running() { return running_; }

private:
  [[nodiscard]] std::optional<AddressRange> place(Lock& lock, ThreadState& thread, Bytes size,
                                                  Zone zone);
  [[nodiscard]] bool gets_whole_pages(const ThreadState& thread, Bytes size);
  [[nodiscard]] Bytes stranded_padding();
  void note_pressure();
  void note_last_use(const Block& block);
  void wait_until_idle(Lock& lock, Block& block);
  void set_limit(Bytes limit);
  void note_growth(Bytes size);

  Ledger& ledger_;
  ArenaSettings settings_;
  Budget budget_;
  CollectionPacer pacer_;
  Pager pager_;
  FaultSweeper watcher_;
  MappedWindow window_;
  IsOpen is_open_;
  std::vector<ThreadState*> running_;
  /// Once a GPU has run short its pages may move at any time, and every operator pins.
  bool has_run_short_ = false;
  /// Since the budget was last raised.
  bool has_felt_pressure_ = false;
  bool has_lacked_thread_ = false;
  /// Until the user has been told.
  std::string why_not_recomputing_;
  Bytes stranded_padding_ = 0;
  std::uint64_t next_padding_count_ = 0; ///< a tick
  std::atomic<Bytes> published_limit_ = 0;
  std::atomic<bool> is_tight_ = false;
  std::atomic<bool> has_recipes_ = false;
  std::atomic<bool> is_collection_due_ = false;
};

} // namespace elbowroom
