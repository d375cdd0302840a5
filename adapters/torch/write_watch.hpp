#pragma once

#include <c10/core/StorageImpl.h>

namespace elbowroom::torch_adapter {

/// Older releases have no hook for it, and nothing is recomputed there.
inline bool can_watch_writes = false;
void install_write_watch();

/// Whether PyTorch will say when native code takes a pointer by which it could write the storage.
bool is_watchable(c10::StorageImpl& storage);

/// The hook fires once, even for an operator's own access, so this follows every operator.
void watch_for_writes(c10::StorageImpl& storage);

/// For a storage that is about to be used in a way that the hook does not see, or does not allow.
void let_escape(c10::StorageImpl& storage);

} // namespace elbowroom::torch_adapter
