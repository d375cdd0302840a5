#pragma once

#include "elbowroom/detail/address.hpp"

#include <optional>
#include <string>

namespace elbowroom {

/// Each figure is the lesser of the machine's and that of every cgroup above this process.
struct MachineMemory {
  Bytes total;
  Bytes available; ///< reclaimable cache counts as available

  /// Reads `/proc` and `/sys/fs/cgroup` (v1 and v2) under `root`.
  static MachineMemory read(const std::string& root = "");
};

/// This process's resident memory by the kernel's count, or zero if it does not say.
Bytes resident_memory();
Bytes peak_resident_memory();

/// The part of that which no file backs.
std::optional<Bytes> anonymous_memory();

} // namespace elbowroom
