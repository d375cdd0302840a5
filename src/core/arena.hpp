#pragma once

#include "core/admission.hpp"
#include "core/pointers.hpp"

namespace elbowroom {

/// One device's memory under one budget. Thread-safe; arenas are independent of each other.
class Arena {
public:
  /// `tier` is null when spilling is off. No call is made to `device` yet.
  Arena(Device& device, PageBackend& pages, SpillTier* tier, HostLanguage& language,
        ArenaSettings settings);

  [[nodiscard]] Admission& admission() { return admission_; }
  [[nodiscard]] Pointers& pointers() { return pointers_; }
  [[nodiscard]] Accounts& accounts() { return accounts_; }
  [[nodiscard]] Device& device() const { return ledger_.device; }
  [[nodiscard]] HostLanguage& language() const { return language_; }

  /// For its device, which builds its own parts on these.
  [[nodiscard]] Ledger& ledger() { return ledger_; }
  [[nodiscard]] Allocator& allocator() { return allocator_; }

  [[nodiscard]] AddressRange addresses() const { return ledger_.heap.addresses(); }
  [[nodiscard]] bool is_in_large_block(Address at) const { return ledger_.is_in_large_block(at); }
  [[nodiscard]] Bytes budget() const { return allocator_.limit(); }
  [[nodiscard]] bool can_spill() const { return ledger_.tier != nullptr; }
  [[nodiscard]] trace::DeviceId trace_id() const { return ledger_.trace_id; }

  /// Prints a line for the user.
  void notify(const std::string& text) const { allocator_.settings().notify(text); }

  /// `size` is not zero. Zero while the arena is frozen. Throws `OutOfMemory`.
  [[nodiscard]] Address allocate(ThreadState& thread, Bytes size) {
    if (size <= kLargestSmallBlock) {
      SmallBin& bin = thread.bins[size_class_of(size)];
      if (bin.count != 0 && ledger_.touch_if_resident(bin.blocks[bin.count - 1])) [[likely]]
        return hand_out(bin);
    }
    return allocate_slowly(thread, size);
  }

  void free(ThreadState& thread, Address block) {
    if (ledger_.slab_zone.contains(block)) {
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

  /// `free`, for a block that is in no slab.
  void free_block(Address block);

  /// Takes back the small blocks that a thread has cached.
  void retire(ThreadState& thread);

  /// The block at `address`, as it was asked for, and its stream. Empty if there is none.
  [[nodiscard]] std::pair<AddressRange, StreamId> block_at(Address address);

  /// Between operators.
  void collect(Collection kind);
  void collect_if_due() {
    if (allocator_.is_collection_due()) [[unlikely]]
      collect_as_paced();
  }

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

  /// The most that an allocation could get now.
  [[nodiscard]] Bytes largest_request();

  /// Whether `size` more could be live, if all were spilled or dropped that can be.
  [[nodiscard]] bool could_add(Bytes size);

  /// Whether operators declare what they use, since pages may move.
  [[nodiscard]] bool is_tight() const { return allocator_.is_tight(); }

  /// Whether memory is so scarce that what is kept for speed had better go.
  [[nodiscard]] bool is_pressed();

  /// The most pages held since the last reset.
  [[nodiscard]] Bytes recent_peak(bool resets);

  /// Hands every cached page back to the system.
  void trim();

  [[nodiscard]] Statistics statistics();

  /// Ends the process unless every counter agrees with the blocks and pages. For tests.
  void check();

private:
  [[nodiscard]] Address hand_out(SmallBin& bin) {
    const Address block = bin.blocks[--bin.count];
    ledger_.heap.slabs().mark(block);
    return block;
  }

  /// Going on would give two tensors one block.
  [[noreturn]] static void report_bad_free(Address block);

  [[nodiscard]] Address allocate_slowly(ThreadState& thread, Bytes size);
  [[nodiscard]] OutOfMemory refusal(const ThreadState& thread, Bytes size);
  void free_slowly(ThreadState& thread, Address block);
  void collect_as_paced();

  Ledger ledger_;
  HostLanguage& language_;
  Allocator allocator_;
  Accounts accounts_{ledger_, allocator_, language_};
  Admission admission_{ledger_, allocator_, accounts_, language_};
  Pointers pointers_{*this, ledger_, allocator_};
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
};

} // namespace elbowroom
