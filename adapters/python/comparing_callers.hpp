#pragma once

namespace elbowroom {

/// Whether the Python code that is running takes addresses only to see which tensors share memory,
/// or to save what is there. Otherwise one checkpoint would make every weight slower to spill for
/// the rest of the run, and no recipe could rest on one. Needs the GIL.
[[nodiscard]] bool caller_only_compares();

} // namespace elbowroom
