#pragma once

#include <functional>

namespace elbowroom {

/// Sets some of the kernel's mappings aside for `insist`, unless they already are. Call it before
/// a page is made inaccessible, and leave the page alone if it is false.
[[nodiscard]] bool set_mappings_aside();

/// For a change of mappings that there is no way on without. If the process has reached the
/// kernel's limit, it gets those that were set aside. Only a thread that then takes them all can
/// make it fail, which ends the process.
void insist(const std::function<bool()>& step);

} // namespace elbowroom
