// What an arena can say about who made its blocks, and what they need.

#include "core/arena.hpp"

namespace elbowroom {
namespace {

using namespace std::chrono_literals;

/// A list that is being filled for later use looks like a leak until it is read. So the warning
/// waits for a tenth of the spill file to go, or for the pile to have grown long and slowly.
constexpr Bytes kSpillShareToWarn = 10;
constexpr std::uint64_t kPassesToWarn = 200;
constexpr auto kTimeToWarn = 60s;

} // namespace

/// Each block that one call of an operator makes has a site of its own.
Origin Arena::origin_of_next_block(ThreadState& thread) {
  if (thread.operation == nullptr)
    return language_.origin();
  if (thread.blocks_made == 0)
    thread.origin = language_.origin();
  Origin origin = thread.origin;
  origin.site = mixed(mixed(origin.site, thread.operation->id()), thread.blocks_made++);
  return origin;
}

void Arena::watch(Block& block, const Origin& origin) {
  ledger_.last_line = origin.line != nullptr ? origin.line : ledger_.last_line;
  block.tag = ledger_.leaks.note_birth(origin, block.requested);
  if (block.tag.site == nullptr)
    return;
  if (LeakWatch::take_alert(*block.tag.site))
    has_leak_alert_ = true;
  if (ledger_.totals.on_disk > 0 && ledger_.leaks.needs_warning(*block.tag.site))
    warn_if_filling(*block.tag.site);
}

void Arena::warn_if_filling(const LeakWatch::Site& site) {
  const Bytes capacity = allocator_.pager().mover().tier()->capacity();
  if (capacity == SIZE_MAX)
    return;
  const bool is_lasting = site.live_count.passes() >= kPassesToWarn &&
                          std::chrono::steady_clock::now() - started_ >= kTimeToWarn;
  if (!is_lasting && ledger_.totals.on_disk < capacity / kSpillShareToWarn)
    return;
  const Bytes room = capacity - std::min(capacity, ledger_.totals.on_disk);
  if (const auto warning = ledger_.leaks.warn(site, ledger_.totals.peak_live, room))
    allocator_.settings().notify(*warning);
}

void Arena::note_need(const ThreadState& thread) {
  if (ledger_.recorder == nullptr || !thread.has_pins)
    return;
  if (const Bytes need = thread.pins.worst_case(); need > largest_need_)
    ledger_.recorder->write(trace::Need{ledger_.device, largest_need_ = need});
}

std::vector<LiveBlock> Arena::live_blocks() {
  const Lock lock(ledger_.mutex);
  std::vector<LiveBlock> blocks;
  for (const auto& [end, block] : ledger_.table.blocks())
    if (block.requested > kLargestSmallBlock && !block.is_off_limits)
      blocks.push_back({AddressRange::sized(block.storage, block.requested),
                        block.tag.site != nullptr ? block.tag.site->line : nullptr});
  return blocks;
}

bool Arena::could_add(Bytes size) {
  const Lock lock(ledger_.mutex);
  if (can_spill() || ledger_.live() + size <= ledger_.limit)
    return true;
  Bytes staying = 0;
  for (const auto& [end, block] : ledger_.table.blocks())
    if (!block.is_off_limits && (block.value == nullptr || block.value->producer == nullptr))
      staying += block.range.size();
  return staying + size <= ledger_.limit;
}

bool Arena::is_pressed() {
  const Lock lock(ledger_.mutex);
  return is_most_of(ledger_.limit, ledger_.live());
}

std::vector<Suspect> Arena::suspects() {
  const Lock lock(ledger_.mutex);
  if (!allocator_.is_tight() && ledger_.totals.spilled == 0)
    return {};
  return ledger_.leaks.suspects(ledger_.totals.peak_live);
}

} // namespace elbowroom
