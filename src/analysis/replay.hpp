#pragma once

#include "trace/reader.hpp"

#include <string>
#include <vector>

namespace elbowroom::analysis {

/// Over all devices. A fake page costs about 100 bytes of real memory, so this many take 200 MiB.
inline constexpr Bytes kLargestReplay = 4096 * kGiB;

struct ReplayedDevice {
  std::string name;
  Bytes peak_live = 0;
  Bytes recorded_reserved = 0; ///< the most that the traced allocator held
  Bytes reserved = 0;          ///< the most that the heap held
  std::size_t mapping_calls = 0;
};

struct Replay {
  trace::Source source = trace::Source::kRun;
  std::vector<ReplayedDevice> devices;
  std::vector<std::string> notes;
};

/// Gives a trace's allocations and frees to one `Heap` per device, on fake pages and with no
/// budget. Throws `trace::BadTrace`, also for a trace that needs more than `kLargestReplay`.
[[nodiscard]] Replay replay(const std::string& path, const trace::Progress& progress = {});

} // namespace elbowroom::analysis
