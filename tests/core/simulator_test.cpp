#include "simulator/control.h"

#include <cuda.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

namespace {

constexpr std::size_t kMiB = std::size_t{1} << 20;
constexpr std::size_t kPage = 2 * kMiB;
constexpr std::size_t kReserved = 64 * kPage;
constexpr CUmemLocation kGpu{CU_MEM_LOCATION_TYPE_DEVICE, {0}};
constexpr CUmemLocation kSecondGpu{CU_MEM_LOCATION_TYPE_DEVICE, {1}};
constexpr CUmemLocation kHost{CU_MEM_LOCATION_TYPE_HOST_NUMA, {0}};

void ok(int result) {
  EXPECT_EQ(result, CUDA_SUCCESS) << sim_violations();
}

SimAccess reading(CUdeviceptr address, std::size_t size = kPage) {
  return {address, size, 0};
}

SimAccess writing(CUdeviceptr address, std::size_t size = kPage) {
  return {address, size, 1};
}

int launch(CUstream stream, const std::vector<SimAccess>& accesses) {
  return sim_launch(stream, accesses.data(), accesses.size(), nullptr, nullptr);
}

void launch_counting(CUstream stream, int& runs) {
  ok(sim_launch(
      stream, nullptr, 0, [](void* count) { ++*static_cast<int*>(count); }, &runs));
}

template <class Value>
Value& at(CUdeviceptr address) {
  return *reinterpret_cast<Value*>(address);
}

CUdeviceptr address_of(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

CUmemAllocationProp properties_at(CUmemLocation location) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = location;
  return properties;
}

CUmemGenericAllocationHandle create(CUmemLocation location = kGpu, std::size_t size = kPage) {
  const CUmemAllocationProp properties = properties_at(location);
  CUmemGenericAllocationHandle handle = 0;
  ok(cuMemCreate(&handle, size, &properties, 0));
  return handle;
}

CUresult allow(CUdeviceptr address, std::size_t size = kPage, CUmemLocation user = kGpu,
               CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
  const CUmemAccessDesc access{user, flags};
  return cuMemSetAccess(address, size, &access, 1);
}

void map(CUdeviceptr address, CUmemGenericAllocationHandle handle, std::size_t size = kPage) {
  ok(cuMemMap(address, size, 0, handle, 0));
  ok(allow(address, size));
}

CUstream new_stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
  CUstream stream = nullptr;
  ok(cuStreamCreate(&stream, flags));
  return stream;
}

CUevent record(CUstream stream) {
  CUevent event = nullptr;
  ok(cuEventCreate(&event, 0));
  ok(cuEventRecord(event, stream));
  return event;
}

void order(CUstream earlier, CUstream later) {
  CUevent event = record(earlier);
  ok(cuStreamWaitEvent(later, event, 0));
  ok(cuEventDestroy(event));
}

CUdeviceptr pinned(std::size_t size = kPage) {
  void* pointer = nullptr;
  ok(cuMemHostAlloc(&pointer, size, 0));
  return address_of(pointer);
}

CUgraphExec end_capture(CUstream stream) {
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  ok(cuStreamEndCapture(stream, &graph));
  ok(cuGraphInstantiate(&executable, graph, 0));
  ok(cuGraphDestroy(graph));
  return executable;
}

/// Starts with two streams, and a reservation at `base` whose first page is usable.
class SimulatorTest : public ::testing::Test {
protected:
  void SetUp() override { start(); }
  void TearDown() override { EXPECT_STREQ(sim_violations(), ""); }

  void start(const std::string& settings = "") {
    sim_reset(("abort=0," + settings).c_str());
    ok(cuInit(0));
    ok(cuDevicePrimaryCtxRetain(&context, 0));
    ok(cuCtxSetCurrent(context));
    first = new_stream();
    second = new_stream();
    ok(cuMemAddressReserve(&base, kReserved, 0, 0, 0));
    spare = base + kPage;
    handle = create();
    map(base, handle);
  }

  /// Under every seed, `program(true)` must be reported in these words, and `program(false)` pass.
  void expect_caught(const std::string& words, const std::function<void(bool)>& program,
                     const std::string& settings = "") {
    for (int seed = 0; seed < 8; ++seed) {
      start(settings + ",seed=" + std::to_string(seed));
      program(true);
      const std::string found = sim_violations();
      EXPECT_NE(found.find(words), std::string::npos) << "no \"" << words << "\" in: " << found;
      start(settings + ",seed=" + std::to_string(seed));
      program(false);
      ok(cuCtxSynchronize());
      EXPECT_STREQ(sim_violations(), "");
    }
  }

  CUcontext context = nullptr;
  CUstream first = nullptr;
  CUstream second = nullptr;
  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr base = 0;
  CUdeviceptr spare = 0;
};

TEST_F(SimulatorTest, CatchesAnUnmapUnderAPendingCopy) {
  expect_caught("nothing has waited for stream 1", [&](bool wrong) {
    ok(cuMemcpyAsync(pinned(), base, kPage, first));
    ok(cuStreamSynchronize(wrong ? second : first));
    ok(cuMemUnmap(base, kPage));
  });
}

TEST_F(SimulatorTest, ChecksAddressesAgainWhenWorkRuns) {
  expect_caught("they are unmapped", [&](bool wrong) {
    ok(cuMemsetD8Async(base, 1, kPage, first));
    if (!wrong)
      ok(cuCtxSynchronize());
    ok(cuMemUnmap(base, kPage));
    EXPECT_EQ(cuCtxSynchronize(), wrong ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS);
  });
}

TEST_F(SimulatorTest, AKernelComputedAtOnceIsStillUnderWay) {
  expect_caught("may still be in use", [&](bool wrong) {
    const SimAccess access = reading(base);
    ok(cuMemsetD32Async(base, 7, 1, first));
    ok(sim_launch_now(first, &access, 1));
    EXPECT_EQ(at<int>(base), 7);
    ok(sim_launch_now(first, nullptr, 0));
    CUevent event = record(first);
    EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
    while (!wrong && cuEventQuery(event) == CUDA_ERROR_NOT_READY) {
    }
    ok(cuMemUnmap(base, kPage));
  });
}

TEST_F(SimulatorTest, CatchesPinnedMemoryFreedUnderACopy) {
  expect_caught("cuMemFreeHost", [&](bool wrong) {
    const CUdeviceptr buffer = pinned();
    ok(cuMemcpyAsync(base, buffer, kPage, first));
    if (!wrong)
      ok(cuEventSynchronize(record(first)));
    ok(cuMemFreeHost(&at<char>(buffer)));
  });
}

TEST_F(SimulatorTest, APlainFreeWaitsAndItsAddressGoesBad) {
  expect_caught("they are unmapped", [&](bool wrong) {
    CUdeviceptr block = 0;
    ok(cuMemAlloc(&block, 100));
    ok(launch(first, {writing(block, 100)}));
    ok(cuMemFree(block));
    cuMemcpyAsync(base, wrong ? block : pinned(), 100, first);
  });
}

TEST_F(SimulatorTest, CatchesAMissingSetAccess) {
  expect_caught("device 0 has no such access", [&](bool wrong) {
    ok(cuMemUnmap(base, kPage));
    ok(cuMemMap(base, kPage, 0, handle, 0));
    if (!wrong)
      ok(allow(base));
    launch(first, {reading(base)});
  });
}

TEST_F(SimulatorTest, AccessIsPerDeviceAndDirection) {
  const auto program = [&](bool wrong) {
    CUcontext other = nullptr;
    ok(cuDevicePrimaryCtxRetain(&other, 1));
    ok(cuCtxSetCurrent(other));
    ok(allow(base, kPage, kSecondGpu, CU_MEM_ACCESS_FLAGS_PROT_READ));
    launch(nullptr, {wrong ? writing(base) : reading(base)});
  };
  expect_caught("device 1 has no such access", program, "devices=2");
}

TEST_F(SimulatorTest, APeersPlainMemoryNeedsEnablingForKernelsOnly) {
  const auto program = [&](bool wrong) {
    CUdeviceptr theirs = 0;
    CUcontext other = nullptr;
    ok(cuDevicePrimaryCtxRetain(&other, 1));
    ok(cuCtxPushCurrent(other));
    ok(cuMemAlloc(&theirs, kPage));
    ok(cuCtxPopCurrent(nullptr));
    ok(cuMemcpyPeerAsync(theirs, other, base, context, kPage, first));
    if (!wrong)
      ok(cuCtxEnablePeerAccess(other, 0));
    launch(first, {reading(theirs)});
  };
  expect_caught("device 0 has no such access", program, "devices=2");
}

TEST_F(SimulatorTest, AnOverrunRuinsTheContext) {
  expect_caught("unmapped from byte 2097152", [&](bool wrong) {
    launch(first, {reading(base, kPage + (wrong ? 1 : 0))});
    EXPECT_EQ(launch(second, {}), wrong ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS);
  });
}

TEST_F(SimulatorTest, CatchesReuseAcrossStreamsWithoutAnEvent) {
  for (const auto& [earlier, later] : {std::pair{0, 1}, {1, 0}, {1, 1}})
    expect_caught("on stream 2, unordered with an earlier",
                  [&, was = earlier, is = later](bool wrong) {
                    ok(launch(first, {{base, kPage, was}}));
                    if (!wrong)
                      order(first, second);
                    ok(launch(second, {{base, kPage, is}}));
                  });
}

TEST_F(SimulatorTest, AnEventCoversOnlyWhatCameBeforeIt) {
  expect_caught("unordered", [&](bool wrong) {
    ok(launch(first, {writing(base, 300)}));
    order(first, second);
    ok(launch(first, {writing(base + 100, 100)}));
    ok(launch(second, {reading(base, 100), reading(base + (wrong ? 199 : 200), 100)}));
  });
}

TEST_F(SimulatorTest, TheNullStreamOrdersBlockingStreamsOnly) {
  expect_caught("unordered", [&](bool wrong) {
    ok(launch(new_stream(CU_STREAM_DEFAULT), {writing(base)}));
    ok(launch(nullptr, {writing(base)}));
    ok(launch(wrong ? first : new_stream(CU_STREAM_DEFAULT), {writing(base)}));
  });
}

TEST_F(SimulatorTest, ADestroyedStreamsWorkStillCounts) {
  expect_caught("unordered", [&](bool wrong) {
    ok(launch(first, {writing(base)}));
    if (!wrong)
      order(first, second);
    ok(cuStreamDestroy(first));
    ok(launch(second, {writing(base)}));
  });
}

TEST_F(SimulatorTest, RacesAreFoundThroughAnAlias) {
  expect_caught("unordered", [&](bool wrong) {
    map(spare, wrong ? handle : create());
    ok(launch(first, {writing(base)}));
    ok(launch(second, {reading(spare)}));
  });
}

TEST_F(SimulatorTest, CatchesTwoAddressesInOneOperation) {
  expect_caught("through a second address", [&](bool wrong) {
    map(spare, handle);
    ok(launch(first, {reading(base), reading(spare)}));
    ok(launch(first, {writing(base, 512), reading(spare + (wrong ? 511 : 512), 512)}));
  });
}

TEST_F(SimulatorTest, CatchesACopyAcrossMixedHandles) {
  expect_caught("mixes host-located and device", [&](bool wrong) {
    map(spare, create(wrong ? kHost : kGpu));
    ok(cuMemcpyAsync(pinned(2 * kPage), base, 2 * kPage, first));
  });
}

TEST_F(SimulatorTest, CatchesBadMaps) {
  expect_caught("offset", [&](bool wrong) {
    cuMemMap(spare, kPage, wrong ? kPage : 0, wrong ? create(kGpu, 2 * kPage) : create(), 0);
  });
  expect_caught("misaligned",
                [&](bool wrong) { cuMemMap(spare + (wrong ? 4096 : 0), kPage, 0, handle, 0); });
  expect_caught("already mapped",
                [&](bool wrong) { cuMemMap(wrong ? base : spare, kPage, 0, create(), 0); });
  expect_caught("reservation", [&](bool wrong) {
    cuMemMap(base + kReserved - (wrong ? 0 : kPage), kPage, 0, handle, 0);
  });
  expect_caught("smaller than the handle", [&](bool wrong) {
    cuMemMap(spare, wrong ? kPage : 2 * kPage, 0, create(kGpu, 2 * kPage), 0);
  });
  expect_caught("handle was destroyed", [&](bool wrong) {
    ok(cuMemRelease(wrong ? handle : create()));
    cuMemMap(spare, kPage, 0, handle, 0);
  });
}

TEST_F(SimulatorTest, CatchesBadUnmaps) {
  expect_caught("only part of the mapping", [&](bool wrong) {
    map(spare, create(kGpu, 2 * kPage), 2 * kPage);
    cuMemUnmap(base, (wrong ? 2 : 3) * kPage);
  });
  expect_caught("not wholly mapped", [&](bool wrong) { cuMemUnmap(wrong ? spare : base, kPage); });
  expect_caught("still hold a mapping", [&](bool wrong) {
    if (!wrong)
      ok(cuMemUnmap(base, kPage));
    cuMemAddressFree(base, kReserved);
  });
}

TEST_F(SimulatorTest, CatchesAMalformedStruct) {
  expect_caught("reserved bytes", [&](bool wrong) {
    CUmemAllocationProp properties = properties_at(kGpu);
    properties.allocFlags.reserved[3] = wrong ? 1 : 0;
    cuMemCreate(&handle, kPage, &properties, 0);
  });
}

TEST_F(SimulatorTest, CatchesARemapOfExportedMemory) {
  expect_caught("were exported", [&](bool wrong) {
    CUipcMemHandle exported;
    EXPECT_EQ(cuIpcGetMemHandle(&exported, base), CUDA_ERROR_INVALID_VALUE);
    ok(sim_set_exported(base, 1, 1));
    if (!wrong)
      ok(sim_set_exported(base, 1, 0));
    ok(cuMemUnmap(base, kPage));
  });
}

TEST_F(SimulatorTest, TheCaptureModeDecidesWhatIsUnsafe) {
  CUevent event = nullptr;
  const std::vector<std::function<void()>> unsafe{
      [&] { cuEventQuery(event); }, [&] { cuEventSynchronize(event); },
      [&] { cuStreamSynchronize(second); }, [&] { cuMemUnmap(base, kPage); }};
  for (const auto& call : unsafe) {
    expect_caught("this thread's capture", [&](bool wrong) {
      event = record(second);
      ok(cuStreamBeginCapture(first, CU_STREAM_CAPTURE_MODE_GLOBAL));
      auto mode = wrong ? CU_STREAM_CAPTURE_MODE_THREAD_LOCAL : CU_STREAM_CAPTURE_MODE_RELAXED;
      ok(cuThreadExchangeStreamCaptureMode(&mode));
      call();
      CUgraph graph = nullptr;
      EXPECT_EQ(cuStreamEndCapture(first, &graph),
                wrong ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS);
    });
    expect_caught("another thread's capture", [&](bool wrong) {
      event = record(second);
      ok(cuStreamBeginCapture(first, wrong ? CU_STREAM_CAPTURE_MODE_GLOBAL
                                           : CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
      std::thread([&] {
        ok(cuCtxSetCurrent(context));
        call();
      }).join();
      CUgraph graph = nullptr;
      cuStreamEndCapture(first, &graph);
    });
  }
}

TEST_F(SimulatorTest, NoModeAllowsWaitingForWhatIsCaptured) {
  const std::vector<std::function<void()>> calls{[] { cuCtxSynchronize(); },
                                                 [&] { cuStreamQuery(first); },
                                                 [&] { cuEventQuery(record(first)); }};
  for (const auto& call : calls)
    expect_caught("capture", [&](bool wrong) {
      ok(cuStreamBeginCapture(first, CU_STREAM_CAPTURE_MODE_RELAXED));
      if (!wrong)
        end_capture(first);
      call();
    });
}

TEST_F(SimulatorTest, AGraphsMemoryMustStay) {
  expect_caught("remapped after the capture", [&](bool wrong) {
    ok(cuStreamBeginCapture(first, CU_STREAM_CAPTURE_MODE_GLOBAL));
    const SimAccess access = writing(base);
    ok(sim_launch_now(first, &access, 1));
    CUgraphExec graph = end_capture(first);
    if (wrong)
      ok(cuMemUnmap(base, kPage));
    map(wrong ? base : spare, create());
    ok(cuGraphLaunch(graph, first));
  });
}

TEST_F(SimulatorTest, AGraphsBranchesCanRace) {
  expect_caught("unordered", [&](bool wrong) {
    ok(cuStreamBeginCapture(first, CU_STREAM_CAPTURE_MODE_GLOBAL));
    order(first, second);
    ok(launch(first, {writing(base)}));
    if (!wrong)
      order(first, second);
    ok(launch(second, {writing(base)}));
    order(second, first);
    CUgraphExec graph = end_capture(first);
    ok(cuGraphLaunch(graph, first));
    ok(cuGraphLaunch(graph, second));
  });
}

TEST_F(SimulatorTest, CapturedWorkRunsOnceForEachLaunch) {
  int runs = 0;
  const CUdeviceptr buffer = pinned();
  ok(cuStreamBeginCapture(first, CU_STREAM_CAPTURE_MODE_GLOBAL));
  launch_counting(first, runs);
  ok(cuMemcpyAsync(base, buffer, sizeof(int), first));
  CUgraphExec graph = end_capture(first);
  for (int value = 1; value <= 3; ++value) {
    at<int>(buffer) = value;
    ok(cuGraphLaunch(graph, second));
    ok(cuCtxSynchronize());
    EXPECT_EQ(runs, value);
    EXPECT_EQ(at<int>(base), value);
  }
}

TEST_F(SimulatorTest, AForkedChildCannotCall) {
  const pid_t child = fork();
  if (child == 0) {
    const bool refused = cuMemUnmap(base, kPage) == CUDA_ERROR_NOT_INITIALIZED;
    _exit(refused && std::strstr(sim_violations(), "forked child") ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(SimulatorTest, AViolationAbortsUnlessToldNotTo) {
  at<int>(base) = 7;
  EXPECT_DEATH((start("abort=1"), cuMemUnmap(spare, kPage)), "cuMemUnmap: .* not wholly mapped");
  EXPECT_EQ(at<int>(base), 7);
}

TEST_F(SimulatorTest, WorkIsDeferredAndQueriesMakeProgress) {
  int runs = 0;
  for (int count = 0; count < 100; ++count)
    launch_counting(first, runs);
  ok(cuStreamSynchronize(second));
  EXPECT_GT(runs, 0);
  EXPECT_LT(runs, 50);
  int refusals = 0;
  while (cuStreamQuery(first) == CUDA_ERROR_NOT_READY)
    ASSERT_LT(++refusals, 40);
  EXPECT_GT(refusals, 0);
  EXPECT_EQ(runs, 100);
}

TEST_F(SimulatorTest, SeedsGiveDifferentLegalOrders) {
  const auto order_for = [&](int seed) {
    start("seed=" + std::to_string(seed));
    std::string log;
    const auto write = [&]<char kLetter>(CUstream stream) {
      ok(sim_launch(
          stream, nullptr, 0, [](void* text) { *static_cast<std::string*>(text) += kLetter; },
          &log));
    };
    write.operator()<'a'>(first);
    write.operator()<'b'>(first);
    write.operator()<'x'>(second);
    order(first, second);
    write.operator()<'y'>(second);
    ok(cuCtxSynchronize());
    return log;
  };
  std::set<std::string> orders;
  for (int seed = 0; seed < 40; ++seed) {
    orders.insert(order_for(seed));
    EXPECT_EQ(order_for(seed), order_for(seed));
  }
  EXPECT_EQ(orders, (std::set<std::string>{"abxy", "axby", "xaby"}));
}

TEST_F(SimulatorTest, PageableMemoryIsStagedAndPinnedMemoryIsReadLate) {
  int value = 1;
  ok(cuMemcpyAsync(base, address_of(&value), sizeof value, first));
  value = 2;
  ok(cuMemcpyAsync(address_of(&value), base, sizeof value, first));
  EXPECT_EQ(value, 1);

  ok(cuMemHostRegister(&value, sizeof value, 0));
  ok(cuMemcpyAsync(base, address_of(&value), sizeof value, nullptr));
  value = 3;
  int result = 0;
  ok(cuMemcpyDtoH(&result, base, sizeof result));
  EXPECT_EQ(result, 3);
  ok(cuMemHostUnregister(&value));
}

TEST_F(SimulatorTest, AHandleKeepsItsBytesUntilItsLastMappingGoes) {
  EXPECT_TRUE(std::isnan(at<float>(base)));
  at<int>(base) = 7;
  ok(cuMemUnmap(base, kPage));
  map(spare, handle);
  ok(cuMemRelease(handle));
  EXPECT_EQ(at<int>(spare), 7);
  EXPECT_EQ(sim_place_of(base), kSimUnmapped);
  EXPECT_EQ(sim_place_of(spare), kSimOnDevice);
  EXPECT_EQ(sim_count("device_bytes"), kPage);
  ok(cuMemUnmap(spare, kPage));
  EXPECT_EQ(sim_count("device_bytes"), 0U);
}

TEST_F(SimulatorTest, TheGpuFillsUp) {
  CUdeviceptr wide = 0;
  ok(cuMemAddressReserve(&wide, std::size_t{4} << 40, 0, 0, 0));
  for (std::size_t used = kPage; used < 4096 * kMiB; used += kPage)
    map(wide + used, create());
  const CUmemAllocationProp properties = properties_at(kGpu);
  EXPECT_EQ(cuMemCreate(&handle, kPage, &properties, 0), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(cuMemAlloc(&wide, 1), CUDA_ERROR_OUT_OF_MEMORY);
  map(spare, create(kHost));
  EXPECT_EQ(sim_place_of(spare), kSimOnHost);
  EXPECT_EQ(sim_count("host_bytes"), kPage);
}

TEST_F(SimulatorTest, SettingsTakeFeaturesAway) {
  start("host_pages=0");
  const CUmemAllocationProp properties = properties_at(kHost);
  EXPECT_EQ(cuMemCreate(&handle, kPage, &properties, 0), CUDA_ERROR_NOT_SUPPORTED);
  sim_reset("virtual=0");
  EXPECT_EQ(cuMemAddressReserve(&base, kPage, 0, 0, 0), CUDA_ERROR_NOT_INITIALIZED);
  ok(cuInit(0));
  EXPECT_EQ(cuMemAddressReserve(&base, kPage, 0, 0, 0), CUDA_ERROR_NOT_SUPPORTED);
}

TEST_F(SimulatorTest, ANewThreadHasNoContext) {
  std::thread([&] {
    EXPECT_EQ(cuMemsetD8Async(base, 0, 1, first), CUDA_ERROR_INVALID_CONTEXT);
  }).join();
}

TEST_F(SimulatorTest, PlannedFailuresChangeNothing) {
  sim_fail("cuMemAlloc", 1, 2, CUDA_ERROR_OUT_OF_MEMORY);
  CUdeviceptr block = 0;
  for (const CUresult expected :
       {CUDA_SUCCESS, CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY, CUDA_SUCCESS})
    EXPECT_EQ(cuMemAlloc(&block, kPage), expected);
  EXPECT_EQ(sim_count("cuMemAlloc"), 4U);
  EXPECT_EQ(sim_count("device_bytes"), 3 * kPage);

  sim_fail("*", 0, -1, CUDA_ERROR_UNKNOWN);
  EXPECT_EQ(cuMemUnmap(base, kPage), CUDA_ERROR_UNKNOWN);
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_UNKNOWN);
  sim_fail("*", 0, 0, 0);
  ok(cuMemUnmap(base, kPage));
}

TEST_F(SimulatorTest, SymbolsDependOnTheVersionAskedFor) {
  const auto find = [](const char* name, int version) {
    void* function = nullptr;
    ok(cuGetProcAddress(name, &function, version, 0, nullptr));
    return function;
  };
  EXPECT_EQ(find("cuMemAlloc", 12020), reinterpret_cast<void*>(cuMemAlloc_v2));
  EXPECT_EQ(find("cuCtxSynchronize", 12020), reinterpret_cast<void*>(cuCtxSynchronize));
  EXPECT_EQ(find("cuCtxSynchronize", 13000), reinterpret_cast<void*>(cuCtxSynchronize_v2));
  EXPECT_EQ(find("cuMemMap", 10000), nullptr);
}

TEST_F(SimulatorTest, CopiesOverlapOnlyInOppositeDirections) {
  constexpr std::uint64_t kCopy = 5000 + kMiB / 12;
  const CUdeviceptr buffer = pinned();
  const std::uint64_t before = sim_count("time_ns");
  EXPECT_EQ(before, (29 + 2 + 38 + 2 * 115) * 1000U);
  ok(cuMemcpyAsync(buffer, base, kMiB, first));
  ok(cuMemcpyAsync(base + kMiB, buffer + kMiB, kMiB, second));
  ok(cuCtxSynchronize());
  EXPECT_EQ(sim_count("time_ns") - before, kCopy);
  ok(cuMemcpyAsync(buffer, base, kMiB, first));
  ok(cuMemcpyAsync(buffer + kMiB, base + kMiB, kMiB, second));
  EXPECT_EQ(sim_count("time_ns") - before, 3 * kCopy);
  EXPECT_EQ(sim_count("bytes_to_host"), 3 * kMiB);
  EXPECT_EQ(sim_count("bytes_to_device"), kMiB);
}

TEST_F(SimulatorTest, AKernelReadsHostPagesAtTheSpeedOfTheBus) {
  map(spare, create(kHost));
  ok(launch(first, {reading(base, 2 * kPage)}));
  EXPECT_EQ(sim_count("kernel_ns"), 5000 + kPage / 200 + kPage / 12);
  EXPECT_EQ(sim_count("bytes_over_bus"), kPage);
}

TEST_F(SimulatorTest, ManyLaunchesTakeBoundedMemory) {
  std::mt19937 random(1);
  const std::size_t before = mallinfo2().uordblks;
  for (int count = 0; count < 300'000; ++count) {
    const CUdeviceptr block = base + random() % 2048 * 512;
    const std::array accesses{writing(block, 512 + random() % 8 * 512), reading(block + kMiB, 512)};
    ok(sim_launch(first, accesses.data(), accesses.size(), nullptr, nullptr));
  }
  EXPECT_LT(mallinfo2().uordblks, before + 2 * kMiB);
}

TEST_F(SimulatorTest, ThreadsShareTheDriver) {
  std::vector<std::jthread> threads;
  for (unsigned index = 1; index <= 4; ++index)
    threads.emplace_back([this, index] {
      ok(cuCtxSetCurrent(context));
      const CUdeviceptr page = base + index * kPage;
      for (unsigned value = 0; value < 200; ++value) {
        CUstream stream = new_stream();
        map(page, create());
        ok(cuMemsetD32Async(page, value, 16, stream));
        ok(cuStreamSynchronize(stream));
        EXPECT_EQ(at<unsigned>(page), value);
        ok(cuMemUnmap(page, kPage));
        ok(cuStreamDestroy(stream));
      }
    });
}

} // namespace
