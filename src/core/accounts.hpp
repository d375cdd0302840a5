#pragma once

#include "core/allocator.hpp"

namespace elbowroom {

struct LiveBlock {
  AddressRange storage;
  const SourceLine* line; ///< null if unknown
};

/// What an arena can say about who made its blocks, and what they need.
class Accounts {
public:
  Accounts(Ledger& ledger, Allocator& allocator, HostLanguage& language)
      : ledger_(ledger), allocator_(allocator), language_(language) {}

  /// Without the lock.
  [[nodiscard]] Origin origin_of_next_block(ThreadState& thread);

  /// These two need the lock held.
  void watch(Block& block, const Origin& origin);
  void note_need(const ThreadState& thread);

  /// The large and the adopted blocks.
  [[nodiscard]] std::vector<LiveBlock> live_blocks();

  /// The lines that seem to leak, or to have leaked. Empty while operators declare nothing.
  [[nodiscard]] std::vector<Suspect> suspects();

  /// Whether, since the last call, a line has piled up enough for its holder to be worth finding.
  [[nodiscard]] bool take_leak_alert() {
    return has_leak_alert_.load(std::memory_order_relaxed) && has_leak_alert_.exchange(false);
  }

private:
  void warn_if_filling(const LeakWatch::Site& site);

  Ledger& ledger_;
  Allocator& allocator_;
  HostLanguage& language_;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  Bytes largest_need_ = 0;
  std::atomic<bool> has_leak_alert_ = false;
};

} // namespace elbowroom
