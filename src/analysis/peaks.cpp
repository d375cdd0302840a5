#include "analysis/peaks.hpp"

#include <algorithm>

namespace elbowroom::analysis {

void Peaks::on(const Born& event) {
  const TracedBlock& block = event.block;
  const Hindsight::Device& known = hindsight_.devices[block.device];
  if (block.number != known.peak_block || known.peak_live == 0)
    return;
  const DeviceState& now = tracker_.devices()[block.device];
  const Bytes on_disk = std::min(now.on_disk, now.live);
  Device& device = devices_[block.device];
  device.is_reached = true;
  device.peak = {.moment = {time_of(tracker_, hindsight_), block.stack, block.maker},
                 .live = now.live,
                 .cache = now.reserved - std::min(now.reserved, now.live - on_disk),
                 .on_disk = on_disk,
                 .outside = tracker_.outside(),
                 .parts = {}};
}

void Peaks::on(const Died& event) {
  const TracedBlock& block = event.block;
  Device& device = devices_[block.device];
  if (!device.is_reached || block.number > hindsight_.devices[block.device].peak_block)
    return;
  const trace::Role role = hindsight_.role_of(block);
  const Key key{role, block.module, line_of(tracker_.reader().catalogue(), block.stack),
                block.maker, block.holder};
  Part& part =
      device.parts
          .try_emplace(key, Part{role, block.module, block.stack, block.maker, block.holder})
          .first->second;
  part.bytes += block.size;
  ++part.blocks;
}

Peak Peaks::take(std::size_t device) {
  Peak peak = std::move(devices_[device].peak);
  for (const auto& [key, part] : devices_[device].parts)
    peak.parts.push_back(part);
  std::stable_sort(peak.parts.begin(), peak.parts.end(),
                   [](const Part& a, const Part& b) { return a.bytes > b.bytes; });
  return peak;
}

} // namespace elbowroom::analysis
