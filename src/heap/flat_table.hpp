#pragma once

#include "os/posix.hpp"

#include <new>
#include <type_traits>

namespace elbowroom {

/// One `Entry` for each `kUnit` bytes of a range, found by arithmetic. Entries start as all zero
/// bytes, never move, and cost memory only once touched.
template <class Entry, Bytes kUnit>
class FlatTable {
  static_assert(std::is_trivially_destructible_v<Entry>);

public:
  explicit FlatTable(AddressRange range)
      : base_(range.begin), memory_(range.size() / kUnit * sizeof(Entry)) {
    if (!memory_)
      throw std::bad_alloc();
  }

  Entry& operator[](Address address) const {
    return static_cast<Entry*>(memory_.data())[(address - base_) / kUnit];
  }

private:
  Address base_;
  ScratchMapping memory_;
};

} // namespace elbowroom
