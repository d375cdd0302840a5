#pragma once

#include "heap/size_classes.hpp"
#include "residency/pins.hpp"
#include "residency/shortage.hpp"

#include <algorithm>

namespace elbowroom {

/// Free small blocks of one size class, which a thread takes and returns without a lock.
struct SmallBin {
  static constexpr std::uint32_t kMost = 62;

  /// A bin holds about 64 KiB at most.
  static constexpr std::uint32_t capacity_of(std::size_t size_class) {
    return std::clamp<std::uint32_t>(64 * kKiB / kClassSizes[size_class], 4, kMost);
  }

  std::uint32_t count = 0;
  std::uint32_t capacity = 0;
  std::array<Address, kMost> blocks{};
};

/// One thread's dealings with one arena. Give it back with `Arena::retire`.
struct ThreadState {
  ThreadState() {
    for (std::size_t size_class = 0; size_class < kSizeClassCount; ++size_class)
      bins[size_class].capacity = SmallBin::capacity_of(size_class);
  }

  std::array<SmallBin, kSizeClassCount> bins;

  /// The operator that this thread is inside.
  Operation* operation = nullptr;
  /// Whether that operator holds pins. One that cannot run short does not trouble to.
  bool is_admitted = false;
  History::Time time = 0;
  std::vector<Operand> operands;
  Pins pins;
  std::optional<Shortage> shortage;
};

} // namespace elbowroom
