#pragma once

namespace elbowroom {

/// Hands the pages on glibc's free lists back to the system, unless the user has tuned when it
/// does that itself.
void trim_system_allocator();

} // namespace elbowroom
