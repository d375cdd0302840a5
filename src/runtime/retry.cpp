#include "runtime/retry.hpp"

namespace elbowroom {
namespace {

void end_all(const std::vector<ArenaThread>& seats, bool succeeded) {
  for (const ArenaThread& seat : seats)
    if (seat.thread->operation != nullptr)
      seat.arena->end(*seat.thread, succeeded);
}

/// The seat at which it ran short of memory, if it did.
std::optional<ArenaThread> try_once(const std::vector<ArenaThread>& seats, Operation& operation, bool is_retry,
                             bool& started) {
  for (const ArenaThread& seat : seats)
    seat.thread->shortage.reset();
  try {
    for (const ArenaThread& seat : seats) {
      if (!seat.arena->begin(*seat.thread, operation, is_retry)) {
        end_all(seats, false);
        return seat;
      }
    }
    started = true;
    operation.attempt();
  } catch (...) {
    // A kernel may have turned the allocator's exception into one of its own.
    end_all(seats, false);
    for (const ArenaThread& seat : seats)
      if (seat.thread->shortage)
        return seat;
    throw;
  }
  end_all(seats, true);
  return std::nullopt;
}

} // namespace

std::string with_line(const char* name, const Arena& arena) {
  const SourceLine* const line = arena.language().origin().line;
  return name + (line != nullptr ? " at " + line->brief() : "");
}

DoesNotFit::DoesNotFit(const char* name, const Shortage& shortage, Arena& arena)
    : OutOfMemory(shortage.describe(with_line(name, arena)), shortage.request, &arena),
      shortage_(std::make_shared<Shortage>(shortage)) {}

void run_with_retries(const std::vector<ArenaThread>& seats, Operation& operation, bool has_other_way) {
  // A finalizer may add a seat too.
  for (std::size_t index = 0; index < seats.size(); ++index) // NOLINT(modernize-loop-convert)
    seats[index].arena->collect_if_due();

  bool started = false;
  std::optional<ArenaThread> short_at = try_once(seats, operation, false, started);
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
      short_at->arena->unlock_if_quiescent();
    short_at = try_once(seats, operation, true, started);
    if (!short_at)
      return;
  }
  if (started && operation.repeatable())
    operation.rewind();
  throw DoesNotFit(operation.name(), shortage(), *short_at->arena);
}

} // namespace elbowroom
