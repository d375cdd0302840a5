#include "analysis/timelines.hpp"
#include "analysis/traffic_model.hpp"
#include "trace/writer.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <numeric>
#include <random>

namespace elbowroom::analysis {
namespace {

using Act = TrafficModel::Act;

TEST(TrafficModel, AForwardAndBackwardPassMovesWhatDoesNotFit) {
  TrafficModel model;
  for (int layer = 0; layer < 10; ++layer)
    model.make(kMiB);
  for (std::uint32_t layer = 10; layer-- > 0;) {
    model.add(layer, Act::kRead);
    model.add(layer, Act::kFree);
  }
  EXPECT_EQ(model.run(10 * kMiB).written, 0U);
  EXPECT_EQ(model.run(7 * kMiB / 2).written, 13 * kMiB / 2);
  EXPECT_EQ(model.run(7 * kMiB / 2).read, 13 * kMiB / 2);
}

TEST(TrafficModel, WhatIsOnlyReadIsWrittenOnce) {
  for (const Act act : {Act::kRead, Act::kWrite}) {
    TrafficModel model;
    model.make(kMiB);
    model.make(kMiB);
    for (std::uint32_t use = 0; use < 10; ++use)
      model.add(use % 2, act);
    EXPECT_EQ(model.run(kMiB).read, 10 * kMiB);
    EXPECT_EQ(model.run(kMiB).written, (act == Act::kRead ? 2 : 11) * kMiB);
  }
}

class RandomTrace : public ::testing::TestWithParam<unsigned> {
protected:
  ~RandomTrace() override { ::unlink(path.c_str()); }

  std::string path = ::testing::TempDir() + "elbowroom-explain-" + std::to_string(::getpid());
};

/// Events in any order that the reader accepts, which is far more than a program produces.
TEST_P(RandomTrace, ThePeakIsExactAndEachByteIsCountedOnce) {
  std::mt19937 random(GetParam());
  const auto below = [&](std::uint32_t count) {
    return static_cast<std::uint32_t>(random() % count);
  };
  trace::Writer writer(replace_file(path), [](const std::string& cause) { FAIL() << cause; });
  writer.write(trace::Start{static_cast<trace::Source>(GetParam() % 2), 0});
  (void)writer.add_device("first");
  (void)writer.add_device("second");
  constexpr std::uint32_t kStacks = 12;
  for (std::uint32_t line = 1; line < kStacks; ++line)
    (void)writer.frame(below(line),
                       {"a.py", "f", line, below(2) == 0, static_cast<trace::Activity>(below(6))});
  for (std::uint32_t thread = 0; thread < 3; ++thread)
    writer.write(trace::Thread{thread});

  std::map<std::uint64_t, trace::DeviceId> devices;
  std::array<Bytes, 2> live{};
  std::array<Bytes, 2> peak{};
  for (int step = 0; step < 200'000; ++step) {
    const std::uint64_t key = below(60);
    const auto block = writer.find(key);
    const std::uint32_t choice = below(8);
    if (choice < 3 && block) {
      live[devices[key]] -= writer.free(key)->size;
    } else if (choice < 3) {
      const trace::DeviceId device = devices[key] = below(2);
      const Bytes size = below(64 * kMiB);
      writer.allocate(key, device, size, below(2) * below(kStacks),
                      static_cast<trace::Birth>(below(3)));
      peak[device] = std::max(peak[device], live[device] += size);
    } else if (choice == 3) {
      writer.write(trace::Begin{1, below(kStacks), below(2) == 0, below(kStacks)});
    } else if (choice == 4 && block) {
      const trace::Use use{block->slot, static_cast<Access>(below(6)),
                           block->size / (1 + below(8))};
      writer.write(trace::Finish{below(2) == 0, 0, {use, use}});
    } else if (choice == 5 && block) {
      writer.write(
          trace::Holder{block->slot, static_cast<trace::Holding>(below(3)), 1, block->size / 8});
    } else if (choice == 6) {
      writer.write(trace::Thread{below(3)});
    } else {
      writer.write(trace::Collection{static_cast<trace::Collection::Phase>(below(4))});
    }
  }
  writer.close();

  const Explanation found = explain(path);
  for (std::size_t index = 0; index < peak.size(); ++index) {
    const DeviceExplanation& device = found.devices[index];
    Bytes parts = 0;
    for (const Part& part : device.peak.parts)
      parts += part.bytes;
    Bytes highest = 0;
    for (const Point& point : device.timeline)
      highest =
          std::max(highest, std::accumulate(point.roles.begin(), point.roles.end(), Bytes{0}));
    EXPECT_EQ(device.peak.live, peak[index]);
    EXPECT_EQ(parts, peak[index]);
    EXPECT_EQ(highest, peak[index]);
    EXPECT_LE(device.timeline.size(), Timelines::kMostPoints);
    EXPECT_EQ(device.timeline.back().live, live[index]);
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomTrace, ::testing::Range(0U, 4U));

} // namespace
} // namespace elbowroom::analysis
