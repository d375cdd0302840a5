#pragma once

#include "os/posix.hpp"

#include <optional>
#include <string>

namespace elbowroom {

/// The absolute path of `chosen`, or else of the first usable of `$XDG_CACHE_HOME/elbowroom` and
/// `/var/tmp`. Throws `std::invalid_argument`, with the cause, unless a spill file can live there.
std::string find_spill_folder(const std::optional<std::string>& chosen);

/// Tries it, for an overlay, whose type does not say what it lies on.
[[nodiscard]] bool keeps_files_in_memory(const std::string& folder);

/// A file with no name, which only its owner can read and which goes when the process does.
/// On failure the descriptor is empty and `errno` says why.
Descriptor create_nameless_file(const std::string& folder);

/// Turns on `O_DIRECT`, if a write then works.
[[nodiscard]] bool enable_direct_io(const Descriptor& file);

} // namespace elbowroom
