#include "runtime/sampler.hpp"

#include "os/background_thread.hpp"
#include "os/machine_memory.hpp"

namespace elbowroom {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// A sample takes a core from a kernel, whose other threads then wait. So while the process's size
/// stands still, there are fewer.
constexpr auto kPeriod = 10ms;
constexpr auto kQuietPeriod = 80ms;
constexpr auto kTimeToQuiet = 200ms;
constexpr auto kChildPeriod = 200ms;

/// Reading a child's page tables takes milliseconds. Past this allowance, it gets one part in this
/// many of the time.
constexpr auto kChildAllowance = 300ms;
constexpr int kChildShare = 100;

constexpr Bytes kSmallestChange = kMiB;

bool differs(Bytes a, Bytes b) {
  return beyond(a, b) + beyond(b, a) >= kSmallestChange;
}

} // namespace

Sampler::Sampler(trace::Recorder& recorder, Arena& arena, Program& program)
    : recorder_(recorder), arena_(arena), program_(program) {
  sample_process(false);
  thread_ = start_background_thread("elbowroom-trace", [this] { work(); });
}

Sampler::~Sampler() {
  {
    const Lock lock(mutex_);
    is_stopping_ = true;
    wake_.notify_all();
  }
  if (thread_.joinable())
    thread_.join();
  sample_process(false);
}

/// Pages are counted before they are touched, so what is left over is never too much.
void Sampler::sample_process(bool may_ask_for_stack) {
  const Bytes held_before = arena_.statistics().reserved;
  const ResidentMemory memory = ResidentMemory::read();
  const Statistics figures = arena_.statistics();
  const Bytes held = std::max(held_before, figures.reserved);

  const Bytes anonymous = beyond(memory.anonymous, held);
  const Bytes resident = std::max(beyond(memory.total, held), anonymous);
  const bool has_grown = anonymous >= most_anonymous_ + kSmallestChange;
  if (has_grown || differs(resident, outside_.resident)) {
    most_anonymous_ = has_grown ? anonymous : most_anonymous_;
    outside_ = {resident, anonymous,
                has_grown && may_ask_for_stack ? program_.main_stack(recorder_) : 0};
    recorder_.write(outside_);
    changed_at_ = Clock::now();
  }
  const auto stalled = static_cast<std::uint64_t>(figures.stalled / 1ms) * 1000;
  if (std::exchange(stalled_.microseconds, stalled) != stalled)
    recorder_.write(stalled_);
}

void Sampler::sample_children() {
  const ChildMemory::Reading reading = child_memory_.read();
  if (reading.count == children_.count && !differs(reading.size, children_.size))
    return;
  // A child that was spawned ran no fork handler. The program is likely to be waiting for it.
  if (fork_stack_ == 0 && reading.count > 0)
    fork_stack_ = program_.main_stack(recorder_);
  children_ = {reading.count, reading.size, fork_stack_};
  recorder_.write(children_);
}

void Sampler::work() {
  Clock::time_point next_children;
  Clock::duration spent{};
  Lock lock(mutex_);
  const auto period = [&] {
    return Clock::now() - changed_at_ < kTimeToQuiet ? kPeriod : kQuietPeriod;
  };
  while (!wake_.wait_for(lock, period(), [&] { return is_stopping_; }) && recorder_.is_open()) {
    lock.unlock();
    sample_process(true);
    if (const auto start = Clock::now(); start >= next_children) {
      sample_children();
      const Clock::duration taken = Clock::now() - start;
      spent += taken;
      next_children = start + kChildPeriod + (spent > kChildAllowance ? taken * kChildShare : 0s);
    }
    lock.lock();
  }
}

} // namespace elbowroom
