#pragma once

#include <cstdint>

namespace elbowroom {

/// A stream, by number. A device that has none uses `kNoStream`.
using StreamId = std::uint32_t;
inline constexpr StreamId kNoStream = 0;

} // namespace elbowroom
