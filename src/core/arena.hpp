#pragma once

#include "core/host_language.hpp"
#include "recompute/recomputer.hpp"
#include "host/securer.hpp"

#include <stdexcept>

namespace elbowroom {

class Arena;

class OutOfMemory : public std::runtime_error {
public:
  OutOfMemory(const std::string& message, Bytes request, Arena* arena)
      : std::runtime_error(message), request_(request), arena_(arena) {}

  /// The allocation that failed, if one did.
  [[nodiscard]] Bytes request() const { return request_; }
  [[nodiscard]] Arena& arena() const { return *arena_; }

  /// The first line. The rest speaks of tensors and flags.
  [[nodiscard]] std::string headline() const {
    const std::string_view message = what();
    return std::string(message.substr(0, message.find('\n')));
  }

private:
  Bytes request_;
  Arena* arena_;
};

inline constexpr const char* kGraphsAreUntracked = "a CUDA graph is replayed without its operators";

struct LiveBlock {
  AddressRange storage;
  const SourceLine* line; ///< null if unknown
};

/// Memory under one budget. Thread-safe; arenas are independent of each other.
class Arena {
public:
  /// `tier` is null when spilling is off.
  Arena(PageBackend& pages, SpillTier* tier, HostLanguage& language, ArenaSettings settings);

  [[nodiscard]] AddressRange addresses() const { return ledger_.heap.addresses(); }
  [[nodiscard]] bool is_in_large_block(Address address) const {
    return addresses().contains(address) && (is_gpu() || !slab_zone_.contains(address));
  }
  [[nodiscard]] Bytes budget() const { return allocator_.limit(); }

  [[nodiscard]] bool is_gpu() const { return ledger_.order != nullptr; }
  [[nodiscard]] bool can_spill() { return allocator_.pager().mover().tier() != nullptr; }
  [[nodiscard]] trace::DeviceId device() const { return ledger_.device; }
  [[nodiscard]] HostLanguage& language() const { return language_; }

  /// Prints a line for the user.
  void notify(const std::string& text) const { allocator_.settings().notify(text); }

  /// On the host. `size` is not zero. Throws `OutOfMemory`.
  [[nodiscard]] Address allocate(ThreadState& thread, Bytes size) {
    if (size <= kLargestSmallBlock) {
      SmallBin& bin = thread.bins[size_class_of(size)];
      if (bin.count != 0 && touch_if_resident(bin.blocks[bin.count - 1])) [[likely]]
        return hand_out(bin);
    }
    return allocate_slowly(thread, size);
  }

  void free(ThreadState& thread, Address block) {
    if (slab_zone_.contains(block)) {
      if (!ledger_.heap.slabs().unmark(block)) [[unlikely]]
        report_bad_free(block);
      SmallBin& bin = thread.bins[ledger_.heap.slabs().size_class_at(block)];
      if (bin.count != bin.capacity) [[likely]] {
        bin.blocks[bin.count++] = block;
        return;
      }
    }
    free_slowly(thread, block);
  }

  /// On the host, for memory whose accesses are never declared. It may be larger than the budget,
  /// and begins `lead` bytes into its block, which `free_block` takes. Throws `OutOfMemory`.
  [[nodiscard]] Address allocate_array(ThreadState& thread, Bytes size, Bytes lead, bool is_zeroed);

  /// `free`, for a block that is in no slab, as none on a GPU is.
  void free_block(Address block);

  /// Around each attempt at an operator. `begin` is false, with `thread.shortage` set, if its
  /// operands do not fit. `end` follows either way.
  [[nodiscard]] bool begin(ThreadState& thread, Operation& operation, bool is_retry);
  void end(ThreadState& thread, bool succeeded) {
    const Operation& operation = *std::exchange(thread.operation, nullptr);
    if (thread.is_admitted)
      dismiss(thread, operation, succeeded);
  }

  /// Between operators.
  void collect(Collection kind);
  void collect_if_due() {
    if (allocator_.is_collection_due()) [[unlikely]]
      collect_as_paced();
  }

  /// Takes back the small blocks that a thread has cached.
  void retire(ThreadState& thread);

  [[nodiscard]] bool adopt(AddressRange storage);
  void disown(Address storage, bool keeps_bytes);

  /// Notes that the addresses in `span` have left the framework: on the host, only to be read.
  /// It may run past its block. Throws `OutOfMemory` if they cannot be made safe to use.
  void expose(AddressRange span, Exposure exposure, bool is_about_to_be_used);

  /// On the host, after `escape`: makes `span` safe for any use, for as long as it lives. See
  /// `Securer`. Throws `OutOfMemory`.
  void secure(AddressRange span);

  /// See `Ledger::hides_pointers`. `cause` is a clause. Never inside a kernel.
  void expect_hidden_pointers(const std::string& cause);

  /// Makes an operator's operands shared, so that they need not fit. False if it cannot.
  [[nodiscard]] bool share_operands(const Operation& operation);

  /// See `Securer`. The second is for between operators.
  void expect_operators();
  void unlock_if_quiescent();

  /// Before the bytes of the block at `address` are used with no operator: for a moment, or from
  /// now on. It is then not dropped, and no recipe rests on it. Throws `OutOfMemory`.
  void escape(Address address, bool is_lasting);

  /// Whether an operator that is running has pinned the block at `address`.
  [[nodiscard]] bool is_in_use(Address address);

  /// Brings in the block at `address`, and never moves it again. Throws `OutOfMemory`.
  void keep_in_place(Address address);

  /// On the host: brings in the pages under `span`, and keeps them there until they are cast off or
  /// freed. Throws `OutOfMemory`.
  struct Mooring {
    AddressRange span{};
    std::uint64_t serial = 0;
  };
  [[nodiscard]] Mooring moor(AddressRange span, const char* user);

  /// As `secure`, until it is cast off.
  [[nodiscard]] Mooring secure_for_now(AddressRange span);
  void cast_off(std::span<const Mooring> moorings);

  /// The block at `address`, as it was asked for, and its stream id. Empty if there is none.
  [[nodiscard]] std::pair<AddressRange, StreamId> block_at(Address address);

  /// Evicts down to a new budget. Throws `OutOfMemory`, and keeps the old one, if it cannot.
  void set_budget(std::optional<Bytes> budget);

  /// The same with no collection, so that it is safe inside an allocation.
  [[nodiscard]] std::optional<Shortage> try_budget(std::optional<Bytes> budget);

  /// Reads a budget that is not fixed afresh. The next allocation evicts down to it.
  void follow_machine();

  /// Counts memory that others hold against the budget. `lend` makes room for it. `lend_spare`
  /// takes only room that is free, and leaves the arena a quarter of its budget.
  [[nodiscard]] bool lend(Bytes size);
  [[nodiscard]] bool lend_spare(Bytes size);
  void take_back(Bytes size);

  /// Why `lend` has just refused.
  [[nodiscard]] Shortage shortage_for(Bytes size);

  /// Says how much others hold in all, even if that is more than was lent.
  void set_lent(Bytes size);

  /// On a GPU, in place of `allocate`, whose bins know nothing of streams. Zero while frozen.
  [[nodiscard]] Address allocate_on(ThreadState& thread, Bytes size, void* stream);

  /// On a GPU, inside an operator: it uses these too, though they were not among its arguments.
  /// Throws `OutOfMemory`.
  void add_operands(ThreadState& thread, std::span<const Operand> operands);

  /// From now on kernels may use any block undeclared. `cause` is a clause.
  void expect_untracked(const std::string& cause);

  /// Once untracked kernels are expected, and never inside a kernel: brings back what was dropped.
  void recall_dropped();

  /// Between these a graph is captured: the driver is not called, and no block may be freed.
  /// `may_wait` is false if the capture has already begun. They nest.
  void freeze(bool may_wait);
  void thaw();

  /// Before the process exits: the driver shuts down then, and must not be in use. The arena goes
  /// on working, without reading ahead.
  void stop_threads();

  /// The most that an allocation could get now.
  [[nodiscard]] Bytes largest_request();

  /// Whether `size` more could be live, if all were spilled or dropped that can be.
  [[nodiscard]] bool could_add(Bytes size);

  /// Whether operators declare what they use, since pages may move.
  [[nodiscard]] bool is_tight() const { return allocator_.is_tight(); }

  /// Whether memory is so scarce that what is kept for speed had better go.
  [[nodiscard]] bool is_pressed();

  /// Those that went on after an allocation had failed, as cuDNN does with a smaller workspace.
  [[nodiscard]] std::vector<std::string> squeezed_operators();

  /// The most pages held since the last reset.
  [[nodiscard]] Bytes recent_peak(bool resets);

  /// Hands every cached page back to the system.
  void trim();

  [[nodiscard]] Statistics statistics();

  /// The large and the adopted blocks.
  [[nodiscard]] std::vector<LiveBlock> live_blocks();

  /// The lines that seem to leak, or to have leaked. Empty while operators declare nothing.
  [[nodiscard]] std::vector<Suspect> suspects();

  /// Whether, since the last call, a line has piled up enough for its holder to be worth finding.
  [[nodiscard]] bool take_leak_alert() {
    return has_leak_alert_.load(std::memory_order_relaxed) && has_leak_alert_.exchange(false);
  }

  /// In the parent.
  void before_fork();
  void after_fork();

  /// The child may then use the blocks it inherits, but must not call the arena again.
  void in_child();

private:
  [[nodiscard]] Address hand_out(SmallBin& bin) {
    const Address block = bin.blocks[--bin.count];
    ledger_.heap.slabs().mark(block);
    return block;
  }

  /// Going on would give two tensors one block.
  [[noreturn]] static void report_bad_free(Address block);

  bool touch_if_resident(Address block) {
    Page& page = ledger_.table.page(block);
    page.touch(ledger_.table.tick());
    return page.is(PageState::kResident);
  }

  [[nodiscard]] Address allocate_slowly(ThreadState& thread, Bytes size);
  [[nodiscard]] Address allocate_for_recipe(Lock& lock, ThreadState& thread, Bytes size);
  [[nodiscard]] OutOfMemory refusal(const ThreadState& thread, Bytes size);
  void free_slowly(ThreadState& thread, Address block);

  [[nodiscard]] bool may_hold(const Operand& operand) const {
    return is_gpu() ? addresses().contains(operand.span.begin) : !operand.is_on_gpu;
  }
  [[nodiscard]] bool bring_in_held(Lock& lock, Block& block, AddressRange span);
  void keep_in_place(Lock& lock, Block& block);
  void note_exposure(Block& block, AddressRange span) const;
  [[noreturn]] void refuse_to_secure(Block& block, AddressRange span);

  void list_operands(ThreadState& thread) const;
  [[nodiscard]] bool needs_admission(ThreadState& thread);
  [[nodiscard]] bool has_unlisted_storage(ThreadState& thread) const;
  void wait_for_turn(Lock& lock, bool alone);
  [[nodiscard]] bool admit(Lock& lock, ThreadState& thread, bool is_late);
  void dismiss(ThreadState& thread, const Operation& operation, bool succeeded);
  void collect_as_paced();

  [[nodiscard]] StreamId current_stream_id(const ThreadState& thread) const;
  void note_queued_work(ThreadState& thread, StreamId stream_id);
  void note_smaller_workspace(const Operation& operation);
  void enter_conservative_mode(Lock& lock);
  void leave_conservative_mode();
  void expect_untracked(Lock& lock, const std::string& cause);
  [[nodiscard]] Bytes recall(Lock& lock, const std::function<bool(const Page&)>& is_wanted);
  [[nodiscard]] bool admit_while_frozen(ThreadState& thread, std::span<const Operand> operands);

  [[nodiscard]] Origin origin_of_next_block(ThreadState& thread);
  void watch(Block& block, const Origin& origin);
  void warn_if_filling(const LeakWatch::Site& site);
  void note_need(const ThreadState& thread);

  Ledger ledger_;
  AddressRange slab_zone_;
  HostLanguage& language_;
  Allocator allocator_;
  Recomputer recomputer_;
  Securer securer_{ledger_, allocator_};
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  const ThreadState* running_alone_ = nullptr;
  int waiting_to_run_alone_ = 0;
  std::vector<std::string> squeezed_;
  Bytes largest_need_ = 0;
  bool has_copied_for_fork_ = false;
  std::atomic<bool> has_leak_alert_ = false;
};

} // namespace elbowroom
