#pragma once

#include "runtime/child_watch.hpp"
#include "runtime/collectives.hpp"
#include "runtime/process_gpus.hpp"
#include "runtime/recording.hpp"
#include "runtime/library_memory.hpp"
#include "runtime/tiler.hpp"

namespace elbowroom {

/// The arenas that a process's framework allocates from. They are never destroyed, because tensors
/// are freed until the very end, and they stand aside in a forked child.
class ProcessRuntime final : public Runtime {
public:
  /// Once per process. `program` lives for ever too.
  static ProcessRuntime& start(Options options, Program& program);

  void set_raise(Raise function) override { raise_ = function; }
  [[nodiscard]] AddressRange addresses() const override { return addresses_; }
  [[nodiscard]] Bytes budget_at(Address address) const override;
  [[nodiscard]] void* allocate(Bytes size, bool is_worker) override;
  void free(void* pointer) override;
  void run(Operation& operation) override;
  void run_collective(std::span<const AddressRange> buffers, bool ends_unaided,
                      const std::function<IsOver()>& start) override;
  void let_others_run(const std::function<void()>& action) override {
    program_.let_others_run(action);
  }
  [[nodiscard]] LeanMode lean_mode() const override { return tiler_.mode(); }
  void run_or_tile(LeanCall& call) override;
  void tile(LeanCall& call) override;
  void note_plan(std::uint64_t signature) override;
  void set_release(void (*function)(Kept)) override { release_ = function; }
  void escape(AddressRange storage, Taker taker) override;
  void run_unseen(std::span<const AddressRange> buffers, bool may_keep_them,
                  const std::function<void()>& code) override;
  void expect_hidden_pointers(const char* cause) override;
  [[nodiscard]] bool hides_pointers() const override { return hides_pointers_; }
  [[nodiscard]] bool adopt(AddressRange storage) override;
  void disown(Address storage, bool keeps_bytes) override;
  [[nodiscard]] Observer* observer() override { return recording(); }
  [[nodiscard]] ProcessGpus& gpus() override { return gpus_; }
  void set_inspect(InspectTensor function) override {
    inspect_ = function;
    arena_.expect_operators();
  }

  /// Null unless a trace was asked for, and could be started.
  [[nodiscard]] Recording* recording() { return recording_ ? &*recording_ : nullptr; }

  /// Null until an adapter is attached.
  [[nodiscard]] InspectTensor inspect() const { return inspect_; }

  [[nodiscard]] bool is_child() const { return is_child_; }
  [[nodiscard]] bool is_in_operator() override { return this_thread().host.operation != nullptr; }
  ThreadContext& this_thread();

  /// See `Arena::allocate_array`. Not in a forked child.
  [[nodiscard]] Address allocate_array(Bytes size, Bytes lead, bool is_zeroed, bool may_collect);
  void free_array(Address array, Bytes lead);

  /// These three throw `OutOfMemory`. Outside the arenas, `span` ends within its storage.
  void expose(AddressRange span, Exposure exposure, bool is_about_to_be_used);
  void keep_in_place(Address address);
  void set_budgets(const BudgetChoice& budgets);
  void trim();

  /// Before work during which the collector cannot run.
  void collect_ahead();

  struct DeviceFigures {
    std::string name;
    Statistics figures;
    std::vector<LeanUse> lean_uses;
    PinnedSize pinned{};
    std::vector<std::string> squeezed_operators{};
  };

  /// The device that the program computes on is first, and the host last. In a forked child, as
  /// they were at the fork.
  [[nodiscard]] std::vector<DeviceFigures> statistics();

  /// The most that child processes and the batches that they had queued were seen to hold.
  [[nodiscard]] ChildMemory::Reading peak_of_children() {
    return is_child_ ? ChildMemory::Reading{} : children_.peak();
  }

  /// Who holds memory now on the device that the program computes on. A trace is told of every
  /// device. Never inside an allocation.
  [[nodiscard]] analysis::Inventory inventory() { return inventory(main_arena()); }
  [[nodiscard]] std::vector<Suspect> suspects();

  /// Records the block that `make` returns, or raises the framework's error for its failure.
  template <class Make>
  [[nodiscard]] void* allocate_with(Arena& arena, const ThreadState& thread, Bytes size,
                                    Make make) {
    try {
      const Address block = make();
      if (recording_ && block != 0 && !thread.is_replaying) [[unlikely]]
        recording_->note_allocation(arena.device(), AddressRange::sized(block, size),
                                    trace::Birth::kAllocated);
      return pointer_to(block);
    } catch (const OutOfMemory& error) {
      // An operator's failure goes no further than `run`.
      if (thread.operation == nullptr && !thread.is_replaying)
        refuse(error,
               analysis::take_inventory(arena.live_blocks(), std::nullopt, arena.suspects()));
      raise(error.what());
      throw;
    }
  }

  /// Turns `OutOfMemory` into the framework's error.
  void raising(const std::function<void()>& action) const;

private:
  ProcessRuntime(const Options& options, Program& program);
  ~ProcessRuntime() = default;

  ThreadContext& enrol_thread();
  template <class Keep>
  [[nodiscard]] void* allocate_and_keep(ThreadState& thread, Bytes size, Keep keep);
  [[nodiscard]] void* allocate_outside_operator(ThreadContext& thread, Bytes size);
  void stream(ThreadContext& thread, Operation& operation, const DoesNotFit& error);
  void secure(AddressRange span);
  void lend_results(Loans& loans, const Operation& operation);
  [[nodiscard]] void* allocate_for_collective(ThreadState& thread, Bytes size);
  [[nodiscard]] Arena& arena_at(Address address) const;
  [[nodiscard]] Arena& main_arena();
  [[nodiscard]] std::vector<DeviceFigures> read_statistics();
  [[nodiscard]] analysis::Inventory inventory(Arena& arena);
  template <class Action>
  void refusing(const ThreadContext& thread, Action action);
  void release_kept(Kept kept) const;
  void raise(const std::string& message) const;
  void refuse(const OutOfMemory& error, const analysis::Inventory& inventory);

  Tiler tiler_;
  HostArena host_;
  Arena& arena_;
  AddressRange addresses_;
  ProcessGpus gpus_;
  Program& program_;
  std::atomic<bool> hides_pointers_;
  std::optional<Recording> recording_;
  LibraryMemory libraries_;
  Collectives collectives_{arena_};
  ChildWatch children_;
  std::atomic<bool> has_forked_ = false;
  void (*release_)(Kept) = nullptr;
  Raise raise_ = nullptr;
  InspectTensor inspect_ = nullptr;
  bool is_child_ = false;
  std::vector<DeviceFigures> at_fork_;
};

} // namespace elbowroom
