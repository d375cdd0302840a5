#pragma once

#include "base/mutex.hpp"
#include "core/arena.hpp"
#include "os/child_memory.hpp"
#include "runtime/program.hpp"

#include <thread>

namespace elbowroom {

/// Records what no allocation shows, on a thread of its own: memory outside the arena, child
/// processes and stalls.
class Sampler {
public:
  Sampler(trace::Recorder& recorder, Arena& arena, Program& program);
  Sampler(const Sampler&) = delete;
  Sampler& operator=(const Sampler&) = delete;

  /// Takes a last sample. The program's other threads must be free to run.
  ~Sampler();

  void note_fork(trace::StackId stack) { fork_stack_ = stack; }

private:
  void sample_process(bool may_ask_for_stack);
  void sample_children();
  void work();

  trace::Recorder& recorder_;
  Arena& arena_;
  Program& program_;
  ChildMemory child_memory_;
  std::atomic<trace::StackId> fork_stack_ = 0;

  trace::Outside outside_{};
  std::chrono::steady_clock::time_point changed_at_;
  Bytes most_anonymous_ = 0;
  trace::Children children_{};
  trace::Stalled stalled_{};

  Mutex mutex_{Rank::kRuntime};
  Condition wake_;
  bool is_stopping_ = false;
  std::thread thread_;
};

} // namespace elbowroom
