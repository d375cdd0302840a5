#pragma once

// A store to a mapped file raises SIGBUS if the file has been cut short or its disk fails. For the
// mappings guarded here the store goes to scratch memory instead, and the process lives.

#include "elbowroom/detail/address.hpp"

namespace elbowroom::trace {

void guard_mapping(AddressRange mapping);
void unmap_guarded(AddressRange mapping);

/// Whether the guarded mapping that starts at `begin` has lost its file.
[[nodiscard]] bool has_failed(Address begin);

} // namespace elbowroom::trace
