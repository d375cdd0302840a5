#pragma once

#include "elbowroom/detail/address.hpp"

#include <array>
#include <cstdint>

namespace elbowroom {

/// As PyTorch's own allocator aligns. Some kernels give other bits at other alignments.
inline constexpr Bytes kAlignment = 64;

inline constexpr Bytes kSlabSize = 128 * kKiB;
inline constexpr std::size_t kSizeClassCount = 32;

/// Steps of 64 bytes up to 512, then four to each doubling: rounding wastes at most a fifth.
inline constexpr auto kClassSizes = [] {
  std::array<std::uint32_t, kSizeClassCount> sizes{};
  std::uint32_t size = 0;
  std::uint32_t step = kAlignment;
  for (std::uint32_t& each : sizes) {
    if (size == 8 * step)
      step *= 2;
    each = size += step;
  }
  return sizes;
}();
static_assert(kClassSizes.back() == kLargestSmallBlock);

inline constexpr auto kClassOfSize = [] {
  std::array<std::uint8_t, kLargestSmallBlock / kAlignment + 1> classes{};
  std::uint8_t size_class = 0;
  for (std::size_t index = 0; index < classes.size(); ++index) {
    if (index * kAlignment > kClassSizes[size_class])
      ++size_class;
    classes[index] = size_class;
  }
  return classes;
}();

constexpr std::size_t size_class_of(Bytes size) {
  return kClassOfSize[(size + kAlignment - 1) / kAlignment];
}

} // namespace elbowroom
