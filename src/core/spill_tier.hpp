#pragma once

#include "os/page_inspector.hpp"
#include "os/process_maps.hpp"
#include "base/fingerprint.hpp"

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace elbowroom {

/// A page's place in a spill tier.
using Slot = std::uint32_t;
inline constexpr Slot kNoSlot = 0;

/// A page's bytes in a spill tier.
struct Copy {
  Slot slot;
  /// Of what a file's slot holds. There is none after a write over it has failed part-way.
  bool has_fingerprint;
  Fingerprint fingerprint;
};

/// One page on its way out or in. The tier updates every field but `range`.
struct Transfer {
  AddressRange range;
  Copy copy;
  /// Going out, a spare address to move the physical page to, or zero to release it. Coming in,
  /// the page to read into, or zero for a page with no `copy`, which is faulted in where it is.
  Address frame = 0;
  /// For adopted memory, which must be looked at before it is first replaced.
  std::optional<MemoryKind> adopted{};
  /// On a GPU: another thread may launch a kernel on the page meanwhile.
  bool is_contested = false;
  /// See `SharedPages`. Such a page has no `copy`, and needs no `frame`.
  bool is_shared = false;
  /// Going out: it is to be mapped shared.
  bool is_to_share = false;

  bool done = false;
  bool frame_is_backed = false;
  Bytes traffic = 0;
  bool is_damaged = false; ///< its copy does not read as it was written
};

class SharedPages;

/// Somewhere slower to keep pages. A spilled page stays readable and writable at its address,
/// unless the tier `may_unmap`.
///
/// Thread-safe for different pages. A transfer that fails leaves its page as it was, unless it
/// finds it damaged: from then on any access to it faults.
class SpillTier {
public:
  virtual ~SpillTier() = default;

  /// `run` is consecutive in address.
  virtual void evict(std::span<Transfer> run) = 0;
  virtual void restore(std::span<Transfer> run) = 0;

  /// Null if it cannot map pages shared.
  [[nodiscard]] virtual SharedPages* shared() { return nullptr; }

  /// Makes a page, resident or spilled, a shared one. No system call may be using it.
  virtual void share(Transfer& /*page*/, bool /*is_resident*/) {}

  /// Nothing may be mapped from the copy any more.
  virtual void discard(Slot slot) = 0;

  /// Leaves the addresses of a spilled page, whose bytes are no longer wanted, unbacked.
  virtual void unmap(AddressRange page) = 0;

  /// Leaves a spilled or shared adopted page as its owner expects to find it, and takes over its
  /// copy.
  virtual void hand_back(Transfer& /*page*/, bool /*keeps_bytes*/) {}

  /// Cheap, and false when no spilled page can have been touched since it was last asked.
  [[nodiscard]] virtual bool may_have_faulted_in() { return false; }
  [[nodiscard]] virtual FaultedIn find_faulted_in(AddressRange /*range*/) const { return {}; }

  /// Gives a spilled page's faulted-in pages back to the system. One that was written becomes shared.
  virtual void drop_faulted_in(Transfer& /*page*/) {}

  /// Around a fork, in the parent, with no transfer under way. The first returns how much it has
  /// had to copy in memory for the child.
  virtual Bytes before_fork() { return 0; }
  virtual void after_fork() {}

  /// First thing in the child.
  virtual void in_child() {}

  /// Whether it may leave nothing at a spilled page's address, and whether it has for `page`.
  [[nodiscard]] virtual bool may_unmap() const { return false; }
  [[nodiscard]] virtual bool is_unmapped(AddressRange /*page*/) const { return false; }

  /// From now on an eviction fails sooner than do that. `cause` is a clause.
  virtual void stop_unmapping(const std::string& /*cause*/) {}

  /// Gives back the memory that holds no page.
  virtual void trim() {}

  /// The program has closed the tier's file, so no page will be protected or replaced again.
  [[nodiscard]] virtual bool is_closed() { return false; }

  [[nodiscard]] virtual Bytes size() const = 0;
  /// The most that it could grow to now, or `SIZE_MAX` if it cannot tell.
  [[nodiscard]] virtual Bytes capacity() = 0;
  [[nodiscard]] virtual std::string location() const = 0;

  /// Why a transfer last failed, as a clause.
  [[nodiscard]] virtual std::string trouble() const = 0;
};

} // namespace elbowroom
