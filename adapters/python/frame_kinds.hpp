#pragma once

#include "trace/events.hpp"

namespace elbowroom {

/// Whether a source file is the user's own, and not an installed library's or the interpreter's.
/// The path may be from another machine, Windows included.
[[nodiscard]] bool is_users_file(std::string_view file);

/// Counts a package as the user's own, wherever it is installed. Call it before any thread starts.
void claim_package(std::string_view name);

/// What a call in one of PyTorch's or Python's own functions shows the program to be doing.
[[nodiscard]] trace::Activity activity_of(std::string_view file, std::string_view function);

} // namespace elbowroom
