#include "analysis/replay.hpp"
#include "trace/writer.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <random>

namespace elbowroom::analysis {
namespace {

class ReplayTest : public ::testing::Test {
protected:
  ~ReplayTest() override { ::unlink(path.c_str()); }

  void allocate(std::uint64_t key, Bytes size, trace::DeviceId device = 0) {
    writer.allocate(key, device, size, 0, trace::Birth::kAllocated);
  }

  Replay finish(const trace::Progress& progress = {}) {
    writer.close();
    return replay(path, progress);
  }

  std::string path = ::testing::TempDir() + "elbowroom-replay-" + std::to_string(::getpid());
  trace::Writer writer{replace_file(path), [](const std::string& cause) { FAIL() << cause; }};
  trace::DeviceId first = writer.add_device("first");
};

TEST_F(ReplayTest, DevicesAreKeptApart) {
  const trace::DeviceId empty = writer.add_device("empty");
  const trace::DeviceId last = writer.add_device("last");
  allocate(1, 3 * kMiB, first);
  writer.write(trace::Pages{first, 20 * kMiB, 0});
  writer.free(1);
  writer.write(trace::Pages{first, 2 * kMiB, 0});
  allocate(2, 5 * kMiB, last);
  allocate(3, 0, empty);
  writer.free(3);
  writer.write(trace::Note{writer.text("a note")});

  const Replay result = finish();
  using Row = std::tuple<std::string, Bytes, Bytes, Bytes, std::size_t>;
  std::vector<Row> rows;
  rows.reserve(result.devices.size());
  for (const auto& [name, live, recorded, reserved, calls] : result.devices)
    rows.emplace_back(name, live, recorded, reserved, calls);
  EXPECT_EQ(rows, (std::vector<Row>{{"first", 3 * kMiB, 20 * kMiB, 4 * kMiB, 1},
                                    {"empty", 0, 0, 0, 0},
                                    {"last", 5 * kMiB, 0, 6 * kMiB, 1}}));
  EXPECT_EQ(result.notes, std::vector<std::string>{"a note"});
}

TEST_F(ReplayTest, FreedPagesMoveUnderALargerBlock) {
  allocate(1, 8 * kMiB);
  allocate(2, 2 * kMiB);
  writer.free(1);
  allocate(3, 10 * kMiB);
  const ReplayedDevice device = finish().devices[0];
  EXPECT_EQ(device.reserved, 12 * kMiB);
  EXPECT_EQ(device.mapping_calls, 2U + 4 + 1) << "two blocks, four moves and one new page";
}

TEST_F(ReplayTest, ASteadyLoopMapsOnce) {
  for (int step = 0; step < 100; ++step) {
    allocate(1, 64 * kMiB + 1);
    writer.free(1);
  }
  EXPECT_EQ(finish().devices[0].mapping_calls, 1U);
}

TEST_F(ReplayTest, SmallBlocksFillSlabsAndGiveTheirPagesBack) {
  // Their size class is 640 bytes, where best fit would give 576 and need a page less.
  constexpr std::uint64_t kCount = 20'000;
  for (std::uint64_t key = 0; key < kCount; ++key)
    allocate(key, 513);
  for (std::uint64_t key = 0; key < kCount; ++key)
    writer.free(key);
  allocate(0, 12 * kMiB);
  EXPECT_EQ(finish().devices[0].reserved, 14 * kMiB);
}

TEST_F(ReplayTest, GrowingShapesStayNearWhatIsLive) {
  std::mt19937_64 random(1);
  std::array<Bytes, 100> sizes{};
  Bytes live = 0;
  Bytes peak = 0;
  for (Bytes step = 1; step <= 5000; ++step) {
    const std::size_t key = random() % sizes.size();
    const Bytes size = 1 + random() % (step * 128 * kKiB);
    allocate(key, size);
    live += size - std::exchange(sizes[key], size);
    peak = std::max(peak, live);
  }
  const ReplayedDevice device = finish().devices[0];
  EXPECT_EQ(device.peak_live, peak);
  EXPECT_GE(device.reserved, peak);
  EXPECT_LE(device.reserved, peak + peak / 50);
}

TEST_F(ReplayTest, AnAbsurdSizeIsRefused) {
  allocate(1, kMiB);
  allocate(2, kLargestReplay, writer.add_device("second"));
  EXPECT_THROW(finish(), trace::BadTrace);
}

TEST_F(ReplayTest, ProgressCanStopAShortTraceOfLongWork) {
  for (int step = 0; step < 10; ++step)
    allocate(1, 200 * kGiB);
  int reports = 0;
  const auto stop_soon = [&](double /*share*/) {
    if (++reports == 3)
      throw std::range_error("stop");
  };
  EXPECT_THROW(finish(stop_soon), std::range_error);
}

TEST_F(ReplayTest, AnUnfinishedTraceSaysWhereItEnds) {
  allocate(1, kMiB);
  allocate(2, kMiB);
  const Replay running = replay(path);
  EXPECT_EQ(running.devices[0].peak_live, 2 * kMiB);
  EXPECT_EQ(running.notes, std::vector<std::string>{"The recording was not finished: it ends at "
                                                    "byte 49, after 2 events."});
  writer.close();
  std::filesystem::resize_file(path, 45);
  EXPECT_EQ(replay(path).notes,
            std::vector<std::string>{"The file is cut short: it ends at byte 41, after 1 event."});
}

} // namespace
} // namespace elbowroom::analysis
