#pragma once

#include "pages/posix.hpp"

#include <cstdint>
#include <optional>
#include <vector>

namespace elbowroom {

/// What stands behind one system page of a private file mapping.
enum class Presence : std::uint8_t {
  kAbsent,
  kFile,    ///< read: it is the page cache's copy
  kPrivate, ///< written: these bytes exist nowhere else
};

/// Asks the kernel which system pages have been touched, without touching them.
class PageInspector {
public:
  explicit PageInspector(bool use_pagemap);

  /// One entry for each system page of `range`, or nothing if the kernel will not say.
  [[nodiscard]] std::optional<std::vector<Presence>> inspect(AddressRange range) const;

  /// Bytes of `range` that are in memory, read or written. Works without `pagemap`, but then also
  /// counts what is merely in the page cache, and on gVisor counts everything.
  [[nodiscard]] static Bytes in_memory(AddressRange range);

private:
  Descriptor pagemap_;
};

} // namespace elbowroom
