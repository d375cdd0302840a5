#include "analysis/replay.hpp"
#include "bindings.hpp"

#include <nanobind/stl/string.h>

namespace nb = nanobind;
using namespace nb::literals;

namespace elbowroom {
namespace {

nb::dict replay(const std::string& path, const nb::callable& progress) {
  const analysis::Replay result = analysis::replay(path, interruptible(progress));
  nb::list devices;
  for (const analysis::ReplayedDevice& device : result.devices) {
    const nb::dict figures;
    figures["name"] = decoded(device.name);
    figures["peak_live_bytes"] = device.peak_live;
    figures["recorded_reserved_bytes"] = device.recorded_reserved;
    figures["elbowroom_reserved_bytes"] = device.reserved;
    figures["mapping_calls"] = device.mapping_calls;
    devices.append(figures);
  }
  nb::list notes;
  for (const std::string& note : result.notes)
    notes.append(decoded(note));
  nb::dict all;
  all["source"] = result.source == trace::Source::kSnapshot ? "snapshot" : "run";
  all["devices"] = devices;
  all["notes"] = notes;
  return all;
}

} // namespace

void bind_replay(nb::module_& module) {
  const nb::exception<trace::BadTrace> bad_trace(module, "BadTrace", PyExc_ValueError);
  module.def("replay", replay, "path"_a, "progress"_a);
}

} // namespace elbowroom
