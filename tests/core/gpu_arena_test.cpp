// A whole arena on the simulated GPU, whose work is deferred and shuffled.

#include "gpu_support.hpp"
#include "os/spill_folder.hpp"

#include <thread>

namespace elbowroom {
namespace {

constexpr Bytes kGpuBudget = 24 * kMiB;

PinnedTier::Settings with_disk_past(Bytes pinned) {
  const auto left = std::make_shared<std::atomic<std::int64_t>>(pinned);
  const auto claim = [left](Bytes size) {
    const auto wanted = static_cast<std::int64_t>(size);
    return (*left -= wanted) >= 0 || (*left += wanted, false);
  };
  return {.allowance = {claim, [left](Bytes size) { *left += static_cast<std::int64_t>(size); }},
          .file = SpillSettings{.folder = find_spill_folder({})}};
}

class GpuSeedTest : public GpuTest, public ::testing::WithParamInterface<int> {
protected:
  static std::string seeded(const std::string& more = "") {
    return "seed=" + std::to_string(GetParam()) + more;
  }

  void churn_on_three_streams(bool has_untracked = false) {
    const std::array<CUstream, 3> streams{nullptr, new_stream(), new_stream()};
    check_and_free(churn(GetParam(), 400, streams, has_untracked));
    EXPECT_EQ(refusals, 0);
    EXPECT_GT(figures().restored, 0);
    EXPECT_LE(sim_count("peak_device_bytes"), kGpuBudget);
  }
};

TEST_P(GpuSeedTest, StreamsKeepTheirBytesAndTheBudget) {
  open(seeded(), kGpuBudget);
  churn_on_three_streams();
  expect_nothing_left();
}

TEST_P(GpuSeedTest, SpillingWorksWithoutHostLocatedPages) {
  open(seeded(",host_pages=0"), kGpuBudget);
  EXPECT_NE(notices.find("rests on declared accesses alone"), std::string::npos);
  churn_on_three_streams();
  expect_nothing_left();
}

TEST_P(GpuSeedTest, SpillsGoOnToDiskOnceTheHostIsFull) {
  open(seeded(), kGpuBudget, with_disk_past(2 * kPageSize));
  churn_on_three_streams();
  EXPECT_GT(figures().spill_file, 0);
  EXPECT_LE(sim_count("peak_host_bytes"), 3 * kPageSize) << "one page is for staging";
}

TEST_P(GpuSeedTest, KernelsThatNobodyDeclaredSeeTheRightBytes) {
  open(seeded(), kGpuBudget);
  gpu->device().expect_untracked("the test has some");
  churn_on_three_streams(true);
  EXPECT_GT(sim_count("bytes_over_bus"), 0);
}

TEST_P(GpuSeedTest, ThreadsKeepTheirBytesAndTheBudget) {
  open(seeded(), kGpuBudget);
  std::vector<std::thread> threads;
  threads.reserve(3);
  for (int index = 0; index < 3; ++index) {
    threads.emplace_back([this, index] {
      join();
      const std::array<CUstream, 2> streams{nullptr, new_stream()};
      check_and_free(churn(GetParam() * 3 + index, 150, streams));
    });
  }
  for (std::thread& each : threads)
    each.join();
  EXPECT_EQ(refusals, 0);
  EXPECT_LE(sim_count("peak_device_bytes"), kGpuBudget);
  expect_nothing_left();
}

INSTANTIATE_TEST_SUITE_P(Each, GpuSeedTest, ::testing::Range(1, 5));

TEST_F(GpuTest, ASteadyStepThatFitsNeitherMapsNorWaits) {
  for (const std::optional<Bytes> budget : {std::optional<Bytes>(), std::optional(96 * kMiB)}) {
    open("", budget);
    const std::vector<Tensor> weights{make(kMiB, 1), make(3 * kMiB, 2), make(512, 3), make(8, 4)};
    const auto step = [&] {
      train_step(weights, 5 * kMiB + 8);
      train_step(weights, 40 * kKiB);
      // The hole that this leaves has cached pages, and is too small for the next block.
      const std::vector<Tensor> tensors{make(40 * kMiB, 1), make(kMiB, 2)};
      free(tensors[0]);
      check_and_free({make(42 * kMiB, 3), tensors[1]});
      return std::pair(sim_count("mapping_calls"), sim_count("synchronisations"));
    };
    const auto first = step();
    (void)step();
    EXPECT_EQ(step(), first);
  }
}

TEST_F(GpuTest, AFreedPageServesAnyLaterSize) {
  open("", kGpuBudget, std::nullopt);
  std::vector<Tensor> tensors;
  for (std::uint64_t index = 0; index < 6; ++index)
    tensors.push_back(make(4 * kMiB, index));
  for (const std::size_t index : {0, 2, 4})
    free(tensors[index]);
  check_and_free({make(12 * kMiB, 9, new_stream()), tensors[1], tensors[3], tensors[5]});
  EXPECT_EQ(sim_count("peak_device_bytes"), kGpuBudget);
}

TEST_F(GpuTest, ASpilledBlockStaysAtItsAddress) {
  open("", kGpuBudget);
  const Tensor tensor = make(6 * kMiB, 1);
  push_out();
  EXPECT_EQ(sim_place_of(tensor.range.end - 1), kSimOnHost);
  check(tensor);
  EXPECT_EQ(sim_place_of(tensor.range.end - 1), kSimOnDevice);
}

TEST_F(GpuTest, WhatNoOperatorHasNamedIsNeverSpilled) {
  open("", kGpuBudget);
  Address workspace = 0;
  run(3, nullptr, {}, [&] {
    workspace = gpu->allocate(thread, 4 * kMiB, nullptr);
    return Ranges{};
  });
  const Tensor kept = make(4 * kMiB, 1);
  (*gpu)->pointers().keep_in_place(kept.range.begin);
  free(make(16 * kMiB, 0));
  EXPECT_THROW(make(18 * kMiB, 0), OutOfMemory);
  EXPECT_EQ(sim_place_of(workspace), kSimOnDevice);
  EXPECT_EQ(sim_place_of(kept.range.begin), kSimOnDevice);
}

TEST_F(GpuTest, NothingIsLeftUnmappedOnceUntrackedAreExpected) {
  open("host_pages=0", kGpuBudget);
  const Tensor tensor = make(6 * kMiB, 1);
  push_out();
  EXPECT_EQ(sim_place_of(tensor.range.end - 1), kSimUnmapped);
  gpu->device().expect_untracked("the test has some");
  launch_check(tensor, nullptr);
  try {
    push_out();
    FAIL();
  } catch (const OutOfMemory& error) {
    EXPECT_NE(std::string(error.what()).find("since the test has some"), std::string::npos);
  }
}

TEST_F(GpuTest, ACaptureMeetsNoDriverCall) {
  open("", kGpuBudget);
  CUstream stream = new_stream();
  const Tensor input = make(6 * kMiB, 1, stream);
  const Tensor garbage = make(6 * kMiB, 2, stream);
  push_out();
  gpu->freeze(true);
  const std::uint64_t before = sim_count("mapping_calls");
  CUgraph graph = nullptr;
  ASSERT_EQ(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_SUCCESS);
  check(input);
  free(garbage);
  EXPECT_EQ(gpu->allocate(thread, kMiB, stream), 0);
  gpu->trim();
  ASSERT_EQ(cuStreamEndCapture(stream, &graph), CUDA_SUCCESS);
  EXPECT_EQ(sim_count("mapping_calls"), before);
  gpu->thaw();

  CUgraphExec replay = nullptr;
  ASSERT_EQ(cuGraphInstantiate(&replay, graph, 0), CUDA_SUCCESS);
  free(make(16 * kMiB, 0));
  EXPECT_THROW(push_out(), OutOfMemory);
  EXPECT_EQ(cuGraphLaunch(replay, stream), CUDA_SUCCESS);
}

TEST_F(GpuTest, WithoutABudgetItLeavesRoomForLibrariesAndFollowsTheGpu) {
  open("memory_mib=384", std::nullopt);
  EXPECT_EQ((*gpu)->budget(), 128 * kMiB);
  const Tensor first = make(32 * kMiB, 1);
  CUdeviceptr neighbour = 0;
  ASSERT_EQ(cuMemAlloc(&neighbour, 64 * kMiB), CUDA_SUCCESS);
  check_and_free({make(48 * kMiB, 2), first});
  EXPECT_EQ((*gpu)->budget(), 64 * kMiB);
  EXPECT_LE(figures().reserved, 64 * kMiB);
}

TEST_F(GpuTest, DamageOnDiskIsAnError) {
  open("", 32 * kMiB, with_disk_past(0));
  const Tensor lost = make(20 * kMiB, 1);
  check_and_free({make(28 * kMiB, 2)});
  damage_spill_file();
  EXPECT_THROW(check_and_free({lost}), DoesNotFit);
  EXPECT_NE(notices.find("does not read as it was written"), std::string::npos);
  check_and_free({make(28 * kMiB, 3)});
}

TEST_F(GpuTest, LaterStepsReadBackAheadOfNeed) {
  open("", 32 * kMiB);
  const std::vector<Tensor> weights(16, make(8, 1));
  bool was_early = false;
  for (int step = 0; step < 50 && !was_early; ++step) {
    std::vector<Tensor> saved;
    for (std::uint64_t layer = 0; layer < 16; ++layer)
      saved.push_back(make(4 * kMiB, layer));
    std::vector<SimPlace> after_forward;
    after_forward.reserve(saved.size());
    for (const Tensor& tensor : saved)
      after_forward.push_back(sim_place_of(tensor.range.begin));
    for (; !saved.empty(); saved.pop_back()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
      was_early = was_early || (after_forward[saved.size() - 1] == kSimOnHost &&
                                sim_place_of(saved.back().range.begin) == kSimOnDevice);
      check_and_free({saved.back()});
    }
  }
  EXPECT_TRUE(was_early);
}

} // namespace
} // namespace elbowroom
