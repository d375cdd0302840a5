#include "bindings.hpp"
#include "os/machine_memory.hpp"
#include "runtime/process_runtime.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace elbowroom {
namespace {

std::vector<std::string> suspects(ProcessRuntime& runtime) {
  std::vector<std::string> sentences;
  for (const Suspect& suspect : runtime.suspects())
    sentences.push_back(analysis::describe(suspect));
  return sentences;
}

using Counters = std::map<std::string, std::uint64_t>;

/// Memory outside the arenas is the process's, whichever device is asked about.
Counters counters(ProcessRuntime& runtime, const ProcessRuntime::DeviceFigures& device,
                  const Statistics& host) {
  const Statistics& figures = device.figures;
  const Bytes outside = beyond(ResidentMemory::read().total, host.reserved);
  std::uint64_t lean_calls = 0;
  for (const LeanUse& use : device.lean_uses)
    lean_calls += use.calls;
  return {{"budget_bytes", figures.budget},
          {"live_bytes", figures.live},
          {"peak_live_bytes", figures.peak_live},
          {"reserved_bytes", figures.reserved},
          {"peak_reserved_bytes", figures.peak_reserved},
          {"in_use_bytes", figures.in_use},
          {"peak_in_use_bytes", figures.peak_in_use},
          {"spilled_bytes", figures.spilled},
          {"restored_bytes", figures.restored},
          {"on_disk_bytes", figures.on_disk},
          {"spill_file_bytes", figures.spill_file},
          {"recomputed_bytes", figures.recomputed},
          {"dropped_bytes", figures.dropped},
          {"recomputing_ns", figures.recomputing.count()},
          {"lean_calls", lean_calls},
          {"collections", figures.collections},
          {"adopted_bytes", figures.adopted},
          {"peak_stray_bytes", figures.peak_faulted_in},
          {"pinned_bytes", device.pinned.now},
          {"peak_pinned_bytes", device.pinned.peak},
          {"smaller_workspaces", figures.smaller_workspaces},
          {"stalled_ns", figures.stalled.count()},
          {"peak_children_bytes", runtime.peak_of_children().size},
          {"outside_bytes", outside},
          {"peak_outside_bytes",
           std::max(outside, beyond(peak_resident_memory(), host.peak_reserved))}};
}

std::vector<std::tuple<std::string, Counters, std::vector<std::string>>>
devices(ProcessRuntime& runtime) {
  const auto all = runtime.statistics();
  std::vector<std::tuple<std::string, Counters, std::vector<std::string>>> rows;
  rows.reserve(all.size());
  for (const auto& device : all)
    rows.emplace_back(device.name, counters(runtime, device, all.back().figures),
                      device.squeezed_operators);
  return rows;
}

/// For each use: the device, the operator, how many calls, and whether they kept stock's bits.
std::vector<std::tuple<std::string, std::string, std::uint64_t, bool>>
lean_uses(ProcessRuntime& runtime) {
  std::vector<std::tuple<std::string, std::string, std::uint64_t, bool>> rows;
  for (const auto& device : runtime.statistics())
    for (const LeanUse& use : device.lean_uses)
      rows.emplace_back(device.name, use.name, use.calls, use.kept_bits);
  return rows;
}

} // namespace

void bind_statistics(nanobind::module_& module, ProcessRuntime& (*runtime)()) {
  module.def("devices", [runtime] { return devices(runtime()); });
  module.def("lean_uses", [runtime] { return lean_uses(runtime()); });
  module.def("suspects", [runtime] { return suspects(runtime()); });
  module.def("inventory", [runtime] { return to_python(runtime().inventory()); });
}

} // namespace elbowroom
