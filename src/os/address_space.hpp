#pragma once

#include "base/mutex.hpp"
#include "elbowroom/detail/address.hpp"

#include <optional>
#include <set>

namespace elbowroom {

/// A range of addresses that is mapped only as far as it is used, so that a limit on addresses,
/// set at any time, counts no more than that.
///
/// It lies in the middle of the largest gap in the process's map. The kernel fills a gap from its
/// end, and would have to hand out tens of terabytes before it got there. Thread-safe.
class AddressSpace {
public:
  /// Empty if there is no gap of three times `size`.
  explicit AddressSpace(Bytes size);
  AddressSpace(const AddressSpace&) = delete;
  AddressSpace& operator=(const AddressSpace&) = delete;
  ~AddressSpace();

  [[nodiscard]] AddressRange range() const { return range_; }

  /// Makes `range` and the page after it read as zeros, where they are not mapped yet.
  [[nodiscard]] bool claim(AddressRange range);

private:
  AddressRange range_{};
  Mutex mutex_;
  std::set<Address> claimed_; ///< granules
};

} // namespace elbowroom
