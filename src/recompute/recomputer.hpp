#pragma once

#include "os/fault_gate.hpp"
#include "recompute/gpu_times.hpp"
#include "recompute/rebuilder.hpp"
#include "recompute/service_thread.hpp"

namespace elbowroom {

/// Keeps the recipe graph true to what the program does, and gives it back what was dropped.
///
/// Calls that take a lock take the ledger's, held, and may let go of it. The others take it
/// themselves if they need it.
class Recomputer final : private FaultMender {
public:
  Recomputer(Ledger& ledger, Allocator& allocator);

  /// Before an operator's operands are pinned: rebuilds them, and whatever needs the bytes that it
  /// will overwrite. False as for `Rebuilder::rebuild`. `finish` follows either way.
  [[nodiscard]] bool prepare(Lock& lock, ThreadState& thread);

  /// The same for one that is already running, and has used nothing large.
  void join_late(ThreadState& thread);

  /// Once its operands are in memory.
  void start_clock(ThreadState& thread) const;

  /// After it, with the lock free, and then with the lock held.
  void describe(ThreadState& thread, const Operation& operation, bool succeeded) const;
  void finish(Lock& lock, ThreadState& thread);

  /// The program has freed `block`.
  void free(Lock& lock, Block& block);

  /// The block at `address` may be read or written undeclared: for a moment, or from now on.
  /// Says why not, if what has to be rebuilt first does not fit.
  [[nodiscard]] std::optional<Shortage> escape(Address address, bool is_lasting);

  /// Rebuilds as much as fits, oldest first, and drops nothing until `resume_dropping`. They nest.
  void stop_dropping();
  void resume_dropping();

private:
  [[nodiscard]] bool mend(Address address) override;
  [[nodiscard]] Block* block_at(Address address) const;
  void open(Draft& draft, const Operation& operation) const;
  [[nodiscard]] bool rebuild_operands(Lock& lock, ThreadState& thread);
  [[nodiscard]] bool settle_dependents(Lock& lock, ThreadState& thread, Value& value,
                                       Bytes most = SIZE_MAX);
  void release_outsized_sources(Lock& lock, ThreadState& thread);
  [[nodiscard]] bool overwrite(Lock& lock, ThreadState& thread, const StorageAccess& access);
  void wait_to_be_timed(const Draft& draft) const;
  void list_inputs(Draft& draft);
  [[nodiscard]] bool list_outputs(Draft& draft);

  void start_serving();
  [[nodiscard]] bool is_gpu() const { return ledger_.order != nullptr; }
  [[nodiscard]] bool spills() const { return allocator_.pager().mover().tier() != nullptr; }
  [[nodiscard]] std::optional<Shortage> rebuild_undeclared(Address address, bool may_overdraw);

  /// Runs `job` on the service thread, with the lock held.
  void serve(Overdraft overdraft, const std::function<void(Lock&, ThreadState&)>& job);

  Ledger& ledger_;
  Allocator& allocator_;
  RecipeGraph& graph_;
  Rebuilder rebuilder_;
  GpuTimes gpu_times_;
  std::vector<Address> newly_kept_;
  ServiceThread service_;
  pid_t process_ = 0;
  std::optional<FaultMender::Enrolment> enrolment_;
};

} // namespace elbowroom
