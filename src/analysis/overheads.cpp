#include "analysis/overheads.hpp"

#include "policy/live_count.hpp"

namespace elbowroom::analysis {

using Kind = Finding::Kind;

void Fragmentation::on(const trace::Pages& event) {
  Device& device = devices_[event.device];
  device.has_just_grown = event.reserved > std::exchange(device.reserved, event.reserved);
}

void Fragmentation::on(const Born& event) {
  if (std::exchange(devices_[event.block.device].has_just_grown, false) && !event.block.is_earlier)
    note_miss(event.block.device, event.block.size, event.block.stack);
}

void Fragmentation::on(const trace::Refusal& event) {
  if (tracker_.is_snapshot())
    note_miss(event.device, event.request, event.stack);
}

/// An allocator that spills also grows in order to read back, ahead of any request. An arena on a
/// GPU could use its cached pages, and takes new ones because that is cheaper.
void Fragmentation::note_miss(std::size_t index, Bytes request, StackId stack) {
  if (!tracker_.is_snapshot() && index != 0)
    return;
  const DeviceState& now = tracker_.devices()[index];
  Device& device = devices_[index];
  if (now.spilled == 0 && now.reserved > now.live + device.unusable) {
    device.unusable = now.reserved - now.live;
    device.request = request;
    device.asker = stack;
  }
}

void Fragmentation::on(const trace::Stranded& event) {
  const TracedBlock& block = tracker_.blocks()[event.slot];
  devices_[block.device].stranded += event.size;
  devices_[block.device].stranders.add(block.stack, event.size);
}

void Fragmentation::report(std::vector<Finding>& findings) const {
  for (std::size_t index = 0; index < devices_.size(); ++index) {
    const Device& device = devices_[index];
    const Hindsight::Device& peaks = hindsight_.devices[index];
    // Only what raised the peak has cost anything.
    const Bytes cost =
        std::min(peaks.peak_reserved - std::min(peaks.peak_reserved, peaks.peak_live),
                 std::max(device.unusable, device.stranded));
    if (is_significant(cost, peaks.peak_live))
      findings.push_back(
          {.kind = Kind::kFragmentation,
           .stack = device.unusable >= device.stranded ? device.asker : device.stranders.largest(),
           .bytes = cost,
           .figures = {{"device", index},
                       {"peak_live", peaks.peak_live},
                       {"peak_reserved", peaks.peak_reserved},
                       {"unusable", device.unusable},
                       {"request", device.request},
                       {"stranded", device.stranded}}});
  }
}

void Surroundings::on(const trace::Outside& event) {
  most_resident_ = std::max(most_resident_, event.resident);
  anonymous_ = event.anonymous;
  note_size(event.stack);
}

void Surroundings::on(const Born& event) {
  if (!event.block.is_array)
    return;
  arrays_ += event.block.size;
  note_size(event.block.stack);
}

void Surroundings::note_size(StackId stack) {
  const Bytes size = anonymous_ + arrays_;
  if (size <= most_anonymous_)
    return;
  const Bytes rise = size - std::exchange(most_anonymous_, size);
  const std::uint64_t quarter = std::min<std::uint64_t>(
      tracker_.calls() * 4 / std::max<std::uint64_t>(hindsight_.calls, 1), 3);
  rises_[quarter] += rise;
  if (quarter > 0 && stack != 0) {
    const LineKey line = line_of(tracker_.reader().catalogue(), stack);
    growers_.add(line, rise);
    stacks_[line] = stack;
  }
}

void Surroundings::on(const trace::Children& event) {
  if (event.size > children_.size)
    children_ = event;
}

void Surroundings::report(std::vector<Finding>& findings) const {
  const Bytes peak = hindsight_.largest_peak();
  // Libraries take memory as they are first used. Growth goes on, through every later quarter.
  const Bytes growth = rises_[1] + rises_[2] + rises_[3];
  if (is_significant(growth, peak) && std::min({rises_[1], rises_[2], rises_[3]}) >= growth / 8)
    findings.push_back({.kind = Kind::kOutsideGrowth,
                        .stack = stacks_.empty() ? 0 : stacks_.at(growers_.largest()),
                        .bytes = growth,
                        .figures = {{"from", rises_[0]}, {"to", most_anonymous_}}});

  const Bytes own =
      most_resident_ + (hindsight_.devices.empty() ? 0 : hindsight_.devices[0].peak_reserved);
  if (is_significant(children_.size, peak) && children_.size >= (own + children_.size) / 5)
    findings.push_back({.kind = Kind::kWorkers,
                        .stack = children_.stack,
                        .bytes = children_.size,
                        .figures = {{"count", children_.count}, {"own", own}}});
}

} // namespace elbowroom::analysis
