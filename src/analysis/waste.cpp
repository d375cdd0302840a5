#include "analysis/waste.hpp"

#include "policy/live_count.hpp"

namespace elbowroom::analysis {
namespace {

using Kind = Finding::Kind;

/// A block is idle if it lies unused for over half of the run, so all idle blocks are alive
/// together. In a run of only a few operators that would say nothing.
constexpr std::uint64_t kShortestIdleness = 8;

} // namespace

void Waste::on(const Born& event) {
  entry_at(times_, event.slot) =
      Times{tracker_.computations(), tracker_.computations() < hindsight_.computations / 2};
  if (!hindsight_.fates[event.block.number].is_saved_in_vain)
    return;
  most_saved_in_vain_ = std::max(most_saved_in_vain_, saved_in_vain_ += event.block.size);
  savers_.add(tracker_.stack(event.block.stack).user, event.block.size);
}

void Waste::on(const Returned& event) {
  for (const trace::Use& use : event.finish.uses)
    times_[use.slot].last_use = tracker_.computations();
}

void Waste::on(const Died& event) {
  const TracedBlock& block = event.block;
  const bool is_saved_in_vain = hindsight_.fates[block.number].is_saved_in_vain;
  saved_in_vain_ -= is_saved_in_vain ? block.size : 0;
  const Times& times = times_[event.slot];
  const std::uint64_t idleness = tracker_.computations() - times.last_use;
  const std::uint64_t middle = hindsight_.computations / 2;
  // Loading takes a block's address too, but only to fill it.
  const bool was_loaded = tracker_.stack(block.stack).activity == trace::Activity::kLoading;
  const bool is_idle = idleness >= kShortestIdleness && idleness > middle && !block.is_saved &&
                       (was_loaded || !block.is_exposed);
  const bool is_used_throughout = times.is_from_first_half && times.last_use > middle;
  if (!is_idle && !is_used_throughout)
    return;
  IdleLine& line = idle_[line_of(tracker_.reader().catalogue(), block.stack)];
  if (!is_idle) {
    line.used += block.size;
    return;
  }
  line.stack = block.stack;
  line.bytes += block.size;
  ++line.blocks;
  line.shortest = std::min(line.shortest, idleness);
  line.was_loaded = was_loaded;
  if (block.holder != 0)
    line.holders.add(block.holder, block.size);
}

void Waste::report(std::vector<Finding>& findings) const {
  const Bytes peak = hindsight_.largest_peak();
  for (const auto& [key, line] : idle_) {
    const auto leaks_here = [&, &here = key](const Finding& finding) {
      return finding.kind <= Kind::kGrowth &&
             line_of(tracker_.reader().catalogue(), finding.stack) == here;
    };
    // Items that are read in turn each wait for long, and none of them can go.
    if (is_significant(line.bytes, peak) && line.used < line.bytes / 8 &&
        std::none_of(findings.begin(), findings.end(), leaks_here))
      findings.push_back({.kind = Kind::kIdle,
                          .stack = line.stack,
                          .bytes = line.bytes,
                          .holders = line.holders.largest(kMostHolders, line.bytes / 8),
                          .figures = {{"tensors", line.blocks},
                                      {"idle_operators", line.shortest},
                                      {"operators", hindsight_.computations},
                                      {"was_loaded", line.was_loaded ? 1 : 0}}});
  }
  Bytes kept_graphs = 0;
  for (const Finding& finding : findings)
    kept_graphs += finding.kind == Kind::kGraphKept ? finding.bytes : 0;
  if (is_significant(most_saved_in_vain_, peak) && kept_graphs < most_saved_in_vain_ / 2)
    findings.push_back({.kind = Kind::kGraphUnused,
                        .stack = savers_.largest(),
                        .bytes = most_saved_in_vain_,
                        .figures = {{"backward_passes", hindsight_.backward_passes}}});
}

} // namespace elbowroom::analysis
