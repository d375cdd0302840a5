#pragma once

#include "residency/allocator.hpp"
#include "residency/host_language.hpp"

#include <stdexcept>

namespace elbowroom {

class OutOfMemory : public std::runtime_error {
public:
  explicit OutOfMemory(const std::string& message, Bytes request = 0)
      : std::runtime_error(message), request_(request) {}

  /// The allocation that failed, if one did.
  [[nodiscard]] Bytes request() const { return request_; }

private:
  Bytes request_;
};

struct LiveBlock {
  AddressRange storage;
  const SourceLine* line; ///< null if unknown
};

/// Memory under one budget. Thread-safe; arenas are independent of each other.
///
/// An operator that does not fit climbs a ladder: reuse cached pages, evict, collect garbage, wait
/// to run alone, and only then fail. The first two happen inside an allocation. For the others the
/// operator is unwound to `run`, because kernels hold locks while they allocate.
class Arena {
public:
  /// `tier` is null when spilling is off.
  Arena(PageBackend& pages, SpillTier* tier, HostLanguage& language, ArenaSettings settings);

  [[nodiscard]] AddressRange addresses() const { return ledger_.heap.addresses(); }
  [[nodiscard]] Bytes budget() const { return allocator_.limit(); }

  /// `size` is not zero. Throws `OutOfMemory`.
  [[nodiscard]] Address allocate(ThreadState& thread, Bytes size) {
    if (size <= kLargestSmallBlock) {
      SmallBin& bin = thread.bins[size_class_of(size)];
      if (bin.count != 0 && touch_if_resident(bin.blocks[bin.count - 1])) [[likely]]
        return bin.blocks[--bin.count];
    }
    return allocate_slowly(thread, size);
  }

  void free(ThreadState& thread, Address block) {
    if (slab_zone_.contains(block)) {
      SmallBin& bin = thread.bins[ledger_.heap.slabs().size_class_at(block)];
      if (bin.count != bin.capacity) [[likely]] {
        bin.blocks[bin.count++] = block;
        return;
      }
    }
    free_slowly(thread, block);
  }

  /// Throws `OutOfMemory`, or whatever the operator throws.
  void run(ThreadState& thread, Operation& operation);

  /// Takes back the small blocks that a thread has cached.
  void retire(ThreadState& thread);

  [[nodiscard]] bool adopt(AddressRange storage);
  void disown(Address storage, bool keeps_bytes);

  /// Notes that the addresses in `span` have left the framework. It may run past its block.
  void expose(AddressRange span, Exposure exposure, bool is_about_to_be_used);

  /// Evicts down to a new budget. Throws `OutOfMemory`, and keeps the old one, if it cannot.
  void set_budget(std::optional<Bytes> budget);

  /// Hands every cached page back to the system.
  void trim(ThreadState& thread);

  [[nodiscard]] Statistics statistics();

  /// The large and the adopted blocks.
  [[nodiscard]] std::vector<LiveBlock> live_blocks();

  /// The lines that seem to leak, or to have leaked. Empty while operators announce nothing.
  [[nodiscard]] std::vector<Suspect> suspects();

  /// Whether, since the last call, a line has piled up enough for its holder to be worth finding.
  [[nodiscard]] bool take_leak_alert() {
    return has_leak_alert_.load(std::memory_order_relaxed) && has_leak_alert_.exchange(false);
  }

  /// In the parent. The child may use the blocks it inherits, but must not call the arena.
  void before_fork();
  void after_fork();

private:
  bool touch_if_resident(Address block) {
    Page& page = ledger_.table.page(block);
    page.touch(ledger_.table.tick());
    return page.is(PageState::kResident);
  }

  [[nodiscard]] Address allocate_slowly(ThreadState& thread, Bytes size);
  void free_slowly(ThreadState& thread, Address block);

  [[nodiscard]] bool needs_admission(ThreadState& thread);
  void wait_for_turn(Lock& lock, bool alone);
  [[nodiscard]] bool admit(Lock& lock, ThreadState& thread);
  void dismiss(ThreadState& thread, bool succeeded);
  [[nodiscard]] bool try_once(ThreadState& thread, Operation& operation, bool is_retry,
                              bool& started);

  [[nodiscard]] Origin origin_of_next_block(ThreadState& thread);
  void watch(Block& block, const Origin& origin);
  void warn_if_filling(const LeakWatch::Site& site);
  void note_need(const ThreadState& thread);

  void collect_if_due();
  void collect(Collection kind);

  Ledger ledger_;
  AddressRange slab_zone_;
  HostLanguage& language_;
  Allocator allocator_;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  const ThreadState* running_alone_ = nullptr;
  int waiting_to_run_alone_ = 0;
  Bytes largest_need_ = 0;
  std::atomic<bool> has_leak_alert_ = false;
};

} // namespace elbowroom
