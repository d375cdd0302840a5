#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace elbowroom::trace {

/// CRC-32 as zlib computes it: pass the last result to go on, and 0 to start.
inline std::uint32_t crc32(std::uint32_t crc, std::span<const std::uint8_t> bytes) {
  static constexpr auto kTable = [] {
    std::array<std::uint32_t, 256> table{};
    for (std::uint32_t index = 0; index < table.size(); ++index) {
      std::uint32_t value = index;
      for (int bit = 0; bit < 8; ++bit)
        value = (value >> 1U) ^ ((value & 1U) != 0 ? 0xEDB88320U : 0);
      table[index] = value;
    }
    return table;
  }();
  crc = ~crc;
  for (const std::uint8_t byte : bytes)
    crc = kTable[(crc ^ byte) & 0xFFU] ^ (crc >> 8U);
  return ~crc;
}

} // namespace elbowroom::trace
