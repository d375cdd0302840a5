#pragma once

#include "core/ledger.hpp"

namespace elbowroom {

/// A hash of a resident block's bytes: of all, or of a sample that costs about a hundredth as much.
/// On a GPU it waits for all queued work, and is nothing if the driver fails.
std::optional<Fingerprint> digest_of(Ledger& ledger, const Block& block, bool takes_all);

} // namespace elbowroom
