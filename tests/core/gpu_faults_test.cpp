// What an arena on the simulated GPU does when the driver refuses.

#include "gpu_support.hpp"

namespace elbowroom {
namespace {

using Level = GpuAbility::Level;
constexpr Bytes kFaultyBudget = 20 * kMiB;

class GpuFaultTest : public GpuTest, public ::testing::WithParamInterface<const char*> {};

TEST_P(GpuFaultTest, AFailedCallLosesNoByteAndKeepsTheBudget) {
  for (const auto& [skip, count] : {std::pair(0, 1), {3, 1}, {21, 1}, {1, 2}, {12, 7}, {30, -1}}) {
    SCOPED_TRACE(std::to_string(count) + " after " + std::to_string(skip));
    // A page that can be mapped neither way is left unmapped, as is every page in the second case.
    open(std::string(skip % 2 == 0 ? "" : "host_pages=0,") + "seed=" + std::to_string(skip),
         kFaultyBudget);
    const std::array<CUstream, 1> streams{new_stream()};
    std::vector<Tensor> live = churn(1, 40, streams);
    sim_fail(GetParam(), skip, count, CUDA_ERROR_OUT_OF_MEMORY);
    for (const Tensor& tensor : churn(2, 80, streams))
      live.push_back(tensor);
    check_and_free(churn(3, 10, streams));
    gpu->trim();
    sim_fail(GetParam(), 0, 0, 0);
    check_and_free(live);
    push_out();
    EXPECT_LE(sim_count("peak_device_bytes"), kFaultyBudget);
    expect_nothing_left();
  }
}

TEST_P(GpuFaultTest, AmongUntrackedAFailedCallLosesNoByte) {
  for (const auto& [skip, count] : {std::pair(0, 1), {3, 1}, {1, 2}, {12, 7}, {9, -1}}) {
    SCOPED_TRACE(std::to_string(count) + " after " + std::to_string(skip));
    open("seed=" + std::to_string(skip), kFaultyBudget);
    gpu->device().expect_untracked("the test says so");
    const std::array<CUstream, 1> streams{new_stream()};
    const std::vector<Tensor> earlier = churn(1, 40, streams);
    sim_fail(GetParam(), skip, count, CUDA_ERROR_OUT_OF_MEMORY);
    const std::vector<Tensor> later = churn(2, 80, streams);
    sim_fail(GetParam(), 0, 0, 0);
    check_and_free(earlier);
    check_and_free(later);
    push_out();
    expect_nothing_left();
  }
}

TEST_P(GpuFaultTest, TheSelfTestSurvivesItAndSaysWhatIsLeft) {
  for (int skip = 0; skip < 8; ++skip) {
    try {
      open("", kFaultyBudget, PinnedTier::Settings{},
           [&] { sim_fail(GetParam(), skip, 1, CUDA_ERROR_NOT_SUPPORTED); });
    } catch (const cuda::Unusable& error) {
      EXPECT_NE(std::string(error.what()).find("CUDA_ERROR_NOT_SUPPORTED"), std::string::npos);
      continue;
    }
    sim_fail(GetParam(), 0, 0, 0);
    EXPECT_EQ(notices.empty(), gpu->ability().level == Level::kReachableSpills) << notices;
    check_and_free({make(6 * kMiB, 1)});
  }
}

INSTANTIATE_TEST_SUITE_P(Each, GpuFaultTest,
                         ::testing::Values("cuMemCreate", "cuMemRelease", "cuMemMap", "cuMemUnmap",
                                           "cuMemSetAccess", "cuMemHostAlloc", "cuMemcpyAsync",
                                           "cuMemGetInfo", "cuStreamCreate", "cuStreamSynchronize",
                                           "cuCtxSynchronize", "cuEventCreate", "cuEventRecord",
                                           "cuEventQuery", "cuEventSynchronize"),
                         [](const auto& each) { return each.param; });

TEST_F(GpuTest, AmongUntrackedAPageIsUnmappedBeforeItIsCopied) {
  open("", kFaultyBudget);
  gpu->device().expect_untracked("the test says so");
  const Tensor tensor = make(2 * kMiB, 1);
  const auto is_unmapped_by = [&](const std::function<void()>& transfer, SimPlace after) {
    const std::uint64_t before = sim_count("cuMemUnmap");
    sim_fail("cuMemcpyAsync", 0, -1, CUDA_ERROR_UNKNOWN);
    EXPECT_THROW(transfer(), OutOfMemory);
    sim_fail("cuMemcpyAsync", 0, 0, 0);
    EXPECT_EQ(sim_place_of(tensor.range.begin), after);
    return sim_count("cuMemUnmap") > before;
  };
  EXPECT_TRUE(is_unmapped_by([&] { push_out(); }, kSimOnDevice));
  push_out();
  check(tensor);
  push_out();
  (*gpu)->trim();
  EXPECT_TRUE(is_unmapped_by([&] { check(tensor); }, kSimOnHost));
  check(tensor);
}

TEST_F(GpuTest, APageThatCanBeNeitherCopiedNorPutBackIsNeverUsedAgain) {
  open("", kFaultyBudget);
  gpu->device().expect_untracked("the test says so");
  const Tensor tensor = make(2 * kMiB, 1);
  push_out();
  check(tensor);
  sim_fail("cuMemcpyAsync", 0, 1, CUDA_ERROR_UNKNOWN);
  sim_fail("cuMemMap", 1, 1, CUDA_ERROR_UNKNOWN);
  push_out();
  EXPECT_EQ(sim_place_of(tensor.range.begin), kSimUnmapped);
  EXPECT_THROW(check(tensor), OutOfMemory);
}

TEST_F(GpuTest, AGpuThatDoesNotAnswerIsRefusedWithTheDriversWords) {
  for (const char* call :
       {"cuDeviceGetAttribute", "cuMemGetAllocationGranularity", "cuCtxPushCurrent"}) {
    try {
      open("", kFaultyBudget, PinnedTier::Settings{},
           [&] { sim_fail(call, 0, -1, CUDA_ERROR_UNKNOWN); });
      ADD_FAILURE() << call;
    } catch (const cuda::Unusable& error) {
      EXPECT_NE(std::string(error.what()).find(call), std::string::npos) << error.what();
    }
  }
}

TEST_F(GpuTest, AGpuWithoutVirtualMemoryOrWithLargerPagesIsRefused) {
  EXPECT_THROW(open("virtual=0", kFaultyBudget), cuda::Unusable);
  EXPECT_THROW(open("granularity_kib=4096", kFaultyBudget), cuda::Unusable);
  open("granularity_kib=64", kFaultyBudget);
  EXPECT_EQ(gpu->ability().level, Level::kReachableSpills);
}

TEST_F(GpuTest, AGpuThatCannotSpillStillKeepsToItsBudget) {
  open("host_mib=0", kFaultyBudget);
  EXPECT_EQ(gpu->ability().level, Level::kPages);
  EXPECT_NE(notices.find("cuda:0 cannot spill: its self-test failed"), std::string::npos);
  const Tensor tensor = make(6 * kMiB, 1);
  EXPECT_THROW(push_out(), OutOfMemory);
  check(tensor);
}

TEST_F(GpuTest, AFullHostIsAnErrorThatLosesNothing) {
  open("host_mib=4", kFaultyBudget);
  const Tensor tensor = make(8 * kMiB, 1);
  try {
    push_out();
    FAIL();
  } catch (const OutOfMemory& error) {
    EXPECT_NE(std::string(error.what()).find("no more than 4 MiB could be pinned"),
              std::string::npos)
        << error.what();
  }
  check_and_free({tensor});
  push_out();
}

} // namespace
} // namespace elbowroom
