// What the process's runtime reports: statistics, suspected leaks and holders.

#include "runtime/process_runtime.hpp"

namespace elbowroom {

Arena& ProcessRuntime::main_arena() {
  Arena* main = &arena_;
  Bytes most = 0;
  for (ProcessGpus::Gpu* const gpu : gpus_.opened()) {
    const Bytes peak = is_child_ ? 0 : gpu->arena->statistics().peak_live;
    if (main == &arena_ || peak > most) {
      main = &*gpu->arena;
      most = peak;
    }
  }
  return *main;
}

std::vector<ProcessRuntime::DeviceFigures> ProcessRuntime::read_statistics() {
  const Arena* const main = &main_arena();
  std::vector<DeviceFigures> devices{{"cpu", arena_.statistics(), tiler_.uses(arena_)}};
  for (ProcessGpus::Gpu* const gpu : gpus_.opened())
    devices.insert(&*gpu->arena == main ? devices.begin() : devices.end() - 1,
                   {gpu_name(gpu->index), gpu->arena->statistics(), tiler_.uses(*gpu->arena),
                    gpu->arena.pinned(), gpu->arena->squeezed_operators()});
  return devices;
}

std::vector<ProcessRuntime::DeviceFigures> ProcessRuntime::statistics() {
  if (is_child_)
    return at_fork_;
  // Blocks in a bin would count as live.
  arena_.retire(this_thread().host);
  return read_statistics();
}

std::vector<Suspect> ProcessRuntime::suspects() {
  return is_child_ ? std::vector<Suspect>() : main_arena().suspects();
}

/// Searching the libraries takes a tenth of a second or more, so it has to be worth it.
analysis::Inventory ProcessRuntime::inventory(Arena& arena) {
  auto held = program_.find_holders(Search::kThorough);
  const auto blocks = is_child_ ? std::vector<LiveBlock>() : arena.live_blocks();
  if (held && !is_child_ &&
      is_significant(analysis::unexplained(blocks, *held), arena.statistics().live))
    held = program_.find_holders(Search::kLibraries);
  if (held && recording_)
    recording_->note_holders(*held);
  if (held)
    std::erase_if(*held, [&](const auto& each) { return &arena_at(each.storage.begin) != &arena; });
  return analysis::take_inventory(blocks, held,
                                  is_child_ ? std::vector<Suspect>() : arena.suspects());
}

} // namespace elbowroom
