// A small allocation and its free, through the calls that PyTorch would make: ours, and
// `posix_memalign` and `free`, which are tcmalloc's when it is preloaded.
//
//     LD_PRELOAD=libtcmalloc_minimal.so.4 build/core/small_allocation

#include "runtime/process_runtime.hpp"

#include <benchmark/benchmark.h>

#include <cstdlib>

namespace {

using namespace elbowroom;

/// Makes `state.range(1)` blocks of `state.range(0)` bytes, then frees them.
template <class Allocate, class Free>
void churn(benchmark::State& state, Allocate allocate, Free free) {
  const auto size = static_cast<Bytes>(state.range(0));
  std::vector<void*> blocks(static_cast<std::size_t>(state.range(1)));
  while (state.KeepRunningBatch(state.range(1))) {
    for (void*& block : blocks)
      block = allocate(size);
    benchmark::ClobberMemory();
    for (void* block : blocks)
      free(block);
  }
}

void arena(benchmark::State& state) {
  static Program program;
  // Through the interface, as an adapter calls it.
  static Runtime* volatile runtime = &ProcessRuntime::start({.spill = false}, program);
  churn(
      state, [](Bytes size) { return runtime->allocate(size, false); },
      [](void* block) { runtime->free(block); });
}

void system_allocator(benchmark::State& state) {
  const auto allocate = [](Bytes size) {
    void* block = nullptr;
    return ::posix_memalign(&block, kAlignment, size) == 0 ? block : nullptr;
  };
  churn(state, allocate, [](void* block) { std::free(block); });
}

void cases(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgsProduct({{64, 4096, 32768, 131072}, {1, 16, 1000}});
}

} // namespace

BENCHMARK(arena)->Apply(cases);
BENCHMARK(system_allocator)->Apply(cases);
BENCHMARK_MAIN();
