#include "simulator/driver/submit.hpp"

#include "simulator/driver/capture_rules.hpp"
#include "simulator/driver/footprint.hpp"

namespace simulator {
namespace {

Footprint must_resolve(Driver& driver, const Work& work, int device) {
  auto footprint = resolve(driver, work, device);
  if (!footprint)
    throw Refusal{CUDA_ERROR_ILLEGAL_ADDRESS};
  return std::move(*footprint);
}

Nanoseconds finish_of_kernel(Driver& driver, const Footprint& footprint, int device,
                             Nanoseconds start) {
  Bytes on_gpu = 0;
  Bytes over_bus = 0;
  for (const Piece& piece : footprint) {
    (piece.mapping->physical->place == device ? on_gpu : over_bus) += piece.size;
    if (piece.mapping->on_host())
      driver.totals.bytes_over_bus += piece.size;
  }
  const Nanoseconds time = cost::of_work(on_gpu, over_bus);
  driver.totals.kernel_ns += time;
  return start + time;
}

Nanoseconds finish_of_copy(Driver& driver, const Work& work, const Footprint& footprint,
                           Nanoseconds start) {
  int from = kHost;
  int to = kHost;
  for (const Piece& piece : footprint)
    (piece.writes ? to : from) = piece.mapping->physical->place;
  const Bytes size = work.operands.front().size;
  const bool within_gpu = from == to && from != kHost;
  const Nanoseconds time = within_gpu ? cost::of_work(2 * size, 0) : cost::of_work(0, size);
  driver.totals.copy_ns += time;
  if (from == to)
    return start + time;

  if (from == kHost)
    driver.totals.bytes_to_device += size;
  if (to == kHost)
    driver.totals.bytes_to_host += size;
  Nanoseconds& engine_free = from == kHost ? driver.devices[to].upload_engine_free
                                           : driver.devices[from].download_engine_free;
  return engine_free = std::max(engine_free, start) + time;
}

void issue(Driver& driver, Timeline& timeline, int device, const std::shared_ptr<const Work>& work,
           const Footprint& footprint) {
  const auto job = [&driver, work, device, version = driver.addresses.version()] {
    const bool reachable = driver.addresses.version() == version || resolve(driver, *work, device);
    if (reachable && work->body)
      work->body();
  };
  const Lane lane = driver.scheduler.queue(timeline, job, work->staged);
  record_accesses(driver.scheduler, *work, footprint, timeline, lane);
  const Nanoseconds start = timeline.clock.time();
  timeline.clock.delay_until(work->is_copy ? finish_of_copy(driver, *work, footprint, start)
                                           : finish_of_kernel(driver, footprint, device, start));
}

void check_unmoved(const Graph::Node& node, const Footprint& footprint) {
  for (const Piece& piece : footprint)
    if (piece.mapping->since > node.version)
      return report("the graph's memory must stay where it is, but " +
                    describe(piece.address, piece.size) + " were remapped after the capture");
}

} // namespace

const Clock& catch_up(Driver& driver, Stream& stream) {
  check_no_implicit_capture(driver, stream);
  const Device& device = driver.devices[stream.device];
  Clock& clock = stream.timeline.clock;
  clock.join(driver.scheduler.known());
  if (stream.kind == StreamKind::kLegacy)
    clock.join(device.blocking_work);
  if (stream.kind == StreamKind::kBlocking)
    clock.join(device.legacy.timeline.clock);
  return clock;
}

void publish(Driver& driver, const Stream& stream) {
  Device& device = driver.devices[stream.device];
  device.all_work.join(stream.timeline.clock);
  if (stream.kind == StreamKind::kBlocking)
    device.blocking_work.join(stream.timeline.clock);
}

void submit(Driver& driver, Stream& stream, Work work) {
  const Footprint footprint = must_resolve(driver, work, stream.device);
  check_shape(work, footprint);
  auto shared = std::make_shared<const Work>(std::move(work));
  if (stream.capture) {
    require(!stream.capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    stream.capture->nodes.push_back(
        {std::move(shared), stream.branch, stream.captured, driver.addresses.version()});
    stream.captured.advance(stream.branch, stream.captured[stream.branch] + 1);
    return;
  }
  catch_up(driver, stream);
  issue(driver, stream.timeline, stream.device, shared, footprint);
  publish(driver, stream);
}

void replay(Driver& driver, Stream& stream, ExecutableGraph& executable) {
  const Graph& graph = executable.graph;
  std::vector<Footprint> footprints;
  footprints.reserve(graph.nodes.size());
  for (const Graph::Node& node : graph.nodes) {
    footprints.push_back(must_resolve(driver, *node.work, stream.device));
    check_unmoved(node, footprints.back());
  }

  Timeline& trunk = stream.timeline;
  catch_up(driver, stream);
  trunk.clock.join(executable.last_launch);
  std::vector<Timeline> sides(graph.branches - 1, {"a branch of a graph", trunk.clock, {}});
  std::vector<std::vector<Clock>> finished(graph.branches);
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    const Graph::Node& node = graph.nodes[index];
    Timeline& timeline = node.branch == 0 ? trunk : sides[node.branch - 1];
    for (Lane branch = 0; branch < node.after.lanes(); ++branch)
      if (node.after[branch] != 0)
        timeline.clock.join(finished[branch][node.after[branch] - 1]);
    issue(driver, timeline, stream.device, node.work, footprints[index]);
    finished[node.branch].push_back(timeline.clock);
  }
  for (Timeline& side : sides) {
    trunk.clock.join(side.clock);
    driver.scheduler.retire(side);
  }
  executable.last_launch = trunk.clock;
  publish(driver, stream);
}

} // namespace simulator
