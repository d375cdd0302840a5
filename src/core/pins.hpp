#pragma once

#include "elbowroom/detail/runtime.hpp"
#include "core/ledger.hpp"

namespace elbowroom {

/// Keeps the pager from starting a transfer on part of a block. Made and destroyed under the lock.
class Hold {
public:
  Hold(Ledger& ledger, Block& block, AddressRange span);
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  ~Hold();

private:
  Ledger& ledger_;
  Block& block_;
  AddressRange span_;
};

/// These need the lock held. The last is for a block that is going, and ends the others' effects.
void set_anchor(Ledger& ledger, Block& block, Anchor anchor);
void add_mooring(Ledger& ledger, Block& block, AddressRange span);
void remove_mooring(Ledger& ledger, Block& block, AddressRange span);
void add_lock(Ledger& ledger, Block& block, AddressRange span);
void remove_locks(Ledger& ledger, Block& block);
void set_adrift(Ledger& ledger, Block& block);

/// Whether every page under `span` is.
[[nodiscard]] bool is_shared(const Ledger& ledger, const Block& block, AddressRange span);

/// What one operator holds in memory: its operands, and the blocks it has made. Every call needs
/// the ledger's lock held.
class Pins {
public:
  /// Pins the pages under `operands`, resident or not.
  ///
  /// A thousand small operands can lie on a thousand pages. On the host, past a quarter of the
  /// limit they are left where they are, to be reached through the spill file's mapping. So are
  /// shared pages, past half of it.
  void pin_operands(Ledger& ledger, std::span<const Operand> operands);
  void pin_made(Ledger& ledger, Block& block);

  [[nodiscard]] bool has(const Block& block) const;

  /// For a block that is being freed.
  void forget(Ledger& ledger, const Block& block);
  void release(Ledger& ledger);

  /// The operands' pages, in order.
  [[nodiscard]] std::span<Page* const> pages() const { return pages_; }

  /// The blocks under `operands` that are used whole, or near enough to be planned as one.
  [[nodiscard]] std::span<const History::Use> uses(Ledger& ledger,
                                                   std::span<const Operand> operands);

  [[nodiscard]] Bytes operand_bytes() const { return operand_bytes_; }
  [[nodiscard]] Bytes made_bytes() const { return made_bytes_; }
  [[nodiscard]] Bytes peak_made_bytes() const { return peak_made_bytes_; }

  /// The most that these pins could take, wherever their blocks fell on pages.
  [[nodiscard]] Bytes worst_case() const;
  static Bytes worst_case(Bytes size) { return round_up(size, kPageSize) + kPageSize; }

private:
  struct Pin {
    Block* block;
    AddressRange span;
    bool is_made;
    Bytes added; ///< to the ledger's pinned bytes
  };

  void pin(Ledger& ledger, Block& block, AddressRange span, bool is_made);
  static void unpin(Ledger& ledger, const Pin& pin);

  std::vector<Pin> pins_;
  std::vector<Page*> pages_;
  std::vector<History::Use> uses_;
  Bytes operand_bytes_ = 0;
  Bytes made_bytes_ = 0;
  Bytes peak_made_bytes_ = 0;
};

} // namespace elbowroom
