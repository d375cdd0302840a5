#pragma once

#include "core/allocator.hpp"

namespace elbowroom {

/// Makes host memory safe for system calls and devices, before its address leaves the framework.
///
/// They cannot wait for a page that is protected, and go on using one that has been replaced. So
/// such memory is locked in place while little is, and past that becomes `SharedPages`. Every call
/// needs the ledger's lock held, inside a `Visit`.
class Securer {
public:
  Securer(Ledger& ledger, Allocator& allocator) : ledger_(ledger), allocator_(allocator) {}

  /// From now on less is locked in a fixed budget, which may have been sized for the operators.
  void expect_operators() { expects_operators_ = true; }

  /// Whether `size` more may be locked for its life.
  [[nodiscard]] bool may_lock(Bytes size) const;

  /// For as long as the block lives. False if it can be neither brought in nor shared.
  [[nodiscard]] bool secure(Lock& lock, Block& block, AddressRange span);

  /// The same for the length of a call. `is_moored` is set if `remove_mooring` has to follow.
  [[nodiscard]] bool secure_for_now(Lock& lock, Block& block, AddressRange span, bool& is_moored);

  /// Makes the pages under `span` shared, where nothing has locked them. False if one could not be.
  bool share(Lock& lock, Block& block, AddressRange span);

  /// The pages under `span`, which is held, are then resident.
  [[nodiscard]] bool bring_in(Lock& lock, Block& block, AddressRange span);

  /// Makes what is locked shared, if nothing can be using it now. A last resort.
  void unlock_if_quiescent(Lock& lock);

private:
  [[nodiscard]] bool can_share() const { return allocator_.pager().mover().tier() != nullptr; }
  [[nodiscard]] Bytes allowance() const;
  [[nodiscard]] std::vector<Page*> pages_under(const Block& block, AddressRange span) const;
  [[nodiscard]] bool lock_unshared(Lock& lock, Block& block, AddressRange span);

  Ledger& ledger_;
  Allocator& allocator_;
  bool expects_operators_ = false;
};

} // namespace elbowroom
