#pragma once

#include "cuda/gpu_arena.hpp"
#include "simulator/control.h"
#include "support.hpp"

#include <cuda.h>

#include <random>

namespace elbowroom {

/// A block on a GPU, and what it will hold once the queued work is done.
struct Tensor {
  AddressRange range;
  std::uint64_t seed;
  CUstream stream;
};

/// An arena on the simulated GPU, used as a framework would. The simulator ends the process at the
/// first rule that is broken.
class GpuTest : public ::testing::Test {
protected:
  using Ranges = TestOperation::Ranges;

  void open(
      const std::string& simulator, std::optional<Bytes> budget,
      std::optional<PinnedTier::Settings> tier = PinnedTier::Settings{},
      const std::function<void()>& before_self_test = [] {}) {
    close();
    sim_reset(simulator.c_str());
    context.emplace(0);
    join();
    before_self_test();
    gpu.emplace(
        *context, language, GpuDevice::Settings{"cuda:0", []() -> void* { return current; }},
        ArenaSettings{.budget = budget,
                      .notify = [this](const std::string& line) { notices += line + "\n"; }},
        std::move(tier));
  }

  void close() {
    sim_fail("*", 0, 0, 0);
    gpu.reset();
    context.reset();
    notices.clear();
  }

  void TearDown() override {
    close();
    EXPECT_EQ(wrong_reads, 0);
  }

  /// Once on each thread.
  static void join() {
    CUcontext primary = nullptr;
    ASSERT_EQ(cuDevicePrimaryCtxRetain(&primary, 0), CUDA_SUCCESS);
    ASSERT_EQ(cuCtxSetCurrent(primary), CUDA_SUCCESS);
  }

  static CUstream new_stream() {
    CUstream stream = nullptr;
    EXPECT_EQ(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
    return stream;
  }

  static void wait(CUstream waiter, CUstream other) {
    CUevent event = nullptr;
    EXPECT_EQ(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING) | cuEventRecord(event, other) |
                  cuStreamWaitEvent(waiter, event, 0) | cuEventDestroy(event),
              CUDA_SUCCESS);
  }

  static void launch(CUstream stream, AddressRange range, bool writes, std::function<void()> body) {
    using Body = std::function<void()>;
    const SimAccess access{range.begin, range.size(), writes ? 1 : 0};
    const auto run = [](void* each) { (*std::unique_ptr<Body>(static_cast<Body*>(each)))(); };
    EXPECT_EQ(sim_launch(stream, &access, 1, run, new Body(std::move(body))), CUDA_SUCCESS);
  }

  /// These two declare nothing.
  static void launch_write(const Tensor& tensor) {
    launch(tensor.stream, tensor.range, true, [tensor] { fill(tensor.range, tensor.seed); });
  }
  void launch_check(const Tensor& tensor, CUstream stream) {
    launch(stream, tensor.range, false,
           [this, tensor] { wrong_reads += holds(tensor.range, tensor.seed) ? 0 : 1; });
  }

  Ranges run(std::uint32_t id, CUstream stream, const Ranges& operands,
             const std::function<Ranges()>& kernel) {
    current = stream;
    TestOperation operation(id, operands, kernel);
    run_with_retries({{&**gpu, &thread}}, operation);
    (*gpu)->check();
    return operation.results;
  }

  /// An operator that checks its inputs and makes a tensor.
  Tensor make(Bytes size, std::uint64_t seed, CUstream stream = nullptr,
              const std::vector<Tensor>& inputs = {}) {
    Ranges operands;
    for (const Tensor& input : inputs)
      operands.push_back(input.range);
    Tensor made{{}, seed, stream};
    run(0, stream, operands, [&] {
      made.range = AddressRange::sized(gpu->allocate(thread, size, stream), size);
      for (const Tensor& input : inputs)
        launch_check(input, stream);
      launch_write(made);
      return Ranges{made.range};
    });
    return made;
  }

  void check(const Tensor& tensor, std::optional<CUstream> elsewhere = std::nullopt) {
    CUstream stream = elsewhere.value_or(tensor.stream);
    run(1, stream, {tensor.range}, [&] {
      launch_check(tensor, stream);
      return Ranges{};
    });
  }

  void rewrite(Tensor& tensor, std::uint64_t seed) {
    run(2, tensor.stream, {tensor.range}, [&] {
      tensor.seed = seed;
      launch_write(tensor);
      return Ranges{};
    });
  }

  void free(const Tensor& tensor) { gpu->free(tensor.range.begin); }
  void push_out() { free(make((*gpu)->budget(), 0)); }
  Statistics figures() { return (*gpu)->statistics(); }

  /// Forward keeps each layer's output, and backward frees them in turn.
  void train_step(std::span<const Tensor> weights, Bytes activation) {
    std::vector<Tensor> saved{make(activation, 0)};
    for (const Tensor& weight : weights)
      saved.push_back(make(activation, saved.size(), nullptr, {saved.back(), weight}));
    Tensor gradient = make(activation, 99);
    for (; saved.size() > 1; saved.pop_back()) {
      free(std::exchange(gradient, make(activation, 99, nullptr,
                                        {gradient, saved.back(), weights[saved.size() - 2]})));
      free(saved.back());
    }
    free(saved.back());
    free(gradient);
  }

  /// Makes, reads, rewrites and frees blocks of all sizes on several streams. An operator that runs
  /// out of memory is left out. Returns the blocks that are still live.
  std::vector<Tensor> churn(std::uint64_t seed, int steps, std::span<const CUstream> streams,
                            bool has_untracked = false) {
    std::mt19937_64 random(seed);
    std::vector<Tensor> live;
    for (int step = 0; step < steps; ++step) {
      CUstream stream = streams[random() % streams.size()];
      try {
        if (live.size() < 24) {
          const Bytes size = 8 + 8 * (random() % (Bytes{1} << (12 + random() % 9)));
          live.push_back(make(size, random(), stream));
          continue;
        }
        std::swap(live[random() % live.size()], live.back());
        Tensor& tensor = live.back();
        if (has_untracked && random() % 2 == 0) {
          launch_check(tensor, tensor.stream);
          ++tensor.seed;
          launch_write(tensor);
        } else if (random() % 3 == 0) {
          check(tensor);
          rewrite(tensor, random());
        } else {
          if (stream != tensor.stream)
            wait(stream, tensor.stream);
          check(tensor, stream);
          gpu->note_use(tensor.range.begin, *context, stream);
          free(tensor);
          live.pop_back();
        }
      } catch (const OutOfMemory&) {
        ++refusals;
      }
    }
    return live;
  }

  void check_and_free(const std::vector<Tensor>& tensors) {
    for (const Tensor& tensor : tensors) {
      check(tensor);
      free(tensor);
    }
  }

  void expect_nothing_left() {
    gpu->trim();
    const Statistics left = figures();
    EXPECT_EQ(left.live + left.reserved + left.on_disk + gpu->pinned().now, 0);
    EXPECT_EQ(sim_count("device_bytes"), 0);
  }

  static inline thread_local CUstream current = nullptr;
  static inline thread_local ThreadState thread;

  HostLanguage language;
  std::optional<cuda::Context> context;
  std::optional<GpuArena> gpu;
  std::string notices;
  std::atomic<int> wrong_reads = 0;
  std::atomic<int> refusals = 0;
};

} // namespace elbowroom
