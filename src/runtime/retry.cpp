#include "runtime/retry.hpp"

namespace elbowroom {
namespace {

void end_all(const std::vector<ArenaThread>& arenas, bool succeeded) {
  for (const ArenaThread& each : arenas)
    if (each.thread->operation != nullptr)
      each.arena->admission().end(*each.thread, succeeded);
}

/// The arena in which it ran short of memory, if it did.
std::optional<ArenaThread> try_once(const std::vector<ArenaThread>& arenas, Operation& operation,
                                    bool is_retry, bool& started) {
  for (const ArenaThread& each : arenas)
    each.thread->shortage.reset();
  try {
    for (const ArenaThread& each : arenas) {
      if (!each.arena->admission().begin(*each.thread, operation, is_retry)) {
        end_all(arenas, false);
        return each;
      }
    }
    started = true;
    operation.attempt();
  } catch (...) {
    // A kernel may have turned the allocator's exception into one of its own.
    end_all(arenas, false);
    for (const ArenaThread& each : arenas)
      if (each.thread->shortage)
        return each;
    throw;
  }
  end_all(arenas, true);
  return std::nullopt;
}

} // namespace

void run_with_retries(const std::vector<ArenaThread>& arenas, Operation& operation,
                      bool has_other_way) {
  // A finalizer may add an arena too.
  for (std::size_t index = 0; index < arenas.size(); ++index) // NOLINT(modernize-loop-convert)
    arenas[index].arena->collect_if_due();

  bool started = false;
  std::optional<ArenaThread> short_at = try_once(arenas, operation, false, started);
  if (!short_at) [[likely]]
    return;

  const auto shortage = [&] { return short_at->thread->shortage.value_or(Shortage{}); };
  // Trying again alone is cheap, and enough if other threads were in the way.
  for (const Collection kind : {Collection::kYoung, Collection::kForced}) {
    const bool was_alone = kind == Collection::kForced;
    if ((started && !operation.repeatable()) ||
        (has_other_way && shortage().is_hopeless(was_alone)))
      break;
    if (std::exchange(started, false))
      operation.rewind();
    short_at->arena->collect(kind);
    if (was_alone && shortage().could_do_without_locks())
      short_at->arena->device().release_locks();
    short_at = try_once(arenas, operation, true, started);
    if (!short_at)
      return;
  }
  if (started && operation.repeatable())
    operation.rewind();
  throw DoesNotFit(operation.name(), shortage(), *short_at->arena);
}

} // namespace elbowroom
