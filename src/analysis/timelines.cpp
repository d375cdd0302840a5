#include "analysis/timelines.hpp"

namespace elbowroom::analysis {

void Timelines::on(const Born& event) {
  const auto role = static_cast<std::size_t>(hindsight_.role_of(event.block));
  devices_[event.block.device].roles[role] += event.block.size;
  note_change(event.block.device);
}

void Timelines::on(const Died& event) {
  if (event.is_at_end)
    return;
  const auto role = static_cast<std::size_t>(hindsight_.role_of(event.block));
  devices_[event.block.device].roles[role] -= event.block.size;
  note_change(event.block.device);
}

void Timelines::on(const trace::Outside& /*event*/) {
  for (std::size_t device = 0; device < tracker_.devices().size(); ++device)
    note_change(device);
}

Point Timelines::now(std::size_t device) const {
  const DeviceState& state = tracker_.devices()[device];
  return {time_of(tracker_, hindsight_),
          devices_[device].roles,
          state.live,
          state.reserved,
          state.on_disk,
          state.budget,
          tracker_.outside(),
          state.spilled,
          state.restored};
}

void Timelines::note_change(std::size_t index) {
  Device& device = devices_[index];
  const Bytes live = tracker_.devices()[index].live;
  if (device.count == 0 || live > device.highest.live) {
    device.highest = now(index);
    device.is_highest_last = true;
  }
  if (device.count == 0 || live < device.lowest.live) {
    device.lowest = now(index);
    device.is_highest_last = false;
  }
  // Two points for each full group and for the last, and one for the end.
  const std::uint64_t group = hindsight_.devices[index].changes / (kMostPoints / 2 - 2) + 1;
  if (++device.count == group)
    flush(device);
}

void Timelines::flush(Device& device) {
  if (std::exchange(device.count, 0) == 0)
    return;
  device.points.push_back(device.is_highest_last ? device.lowest : device.highest);
  if (device.highest.live != device.lowest.live)
    device.points.push_back(device.is_highest_last ? device.highest : device.lowest);
}

std::vector<Point> Timelines::take(std::size_t device) {
  flush(devices_[device]);
  devices_[device].points.push_back(now(device));
  return std::move(devices_[device].points);
}

} // namespace elbowroom::analysis
