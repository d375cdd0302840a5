#include "policy/collection_pacer.hpp"

#include <gtest/gtest.h>

namespace elbowroom {
namespace {

/// Allocates 8 MiB a millisecond, and collects when told to.
struct Program {
  enum class Fate : std::uint8_t { kKept, kYoungGarbage, kOldGarbage };

  void allocate(Bytes total, Fate fate) {
    for (Bytes made = 0; made < total; made += 8 * kMiB) {
      (fate == Fate::kKept ? kept : fate == Fate::kYoungGarbage ? young : old) += 8 * kMiB;
      peak = std::max(peak, live());
      now += CollectionPacer::Seconds(0.001);
      if (pacer.note_allocation(8 * kMiB, live(), limit))
        collect(pacer.choose(live(), limit, now));
    }
  }

  void collect(Collection kind) {
    const Bytes before = live();
    const auto start = now;
    young = 0;
    if (kind != Collection::kYoung) {
      old = 0;
      now += CollectionPacer::Seconds(0.1);
      ++full_collections;
    }
    pacer.record({kind, before, live(), start, now}, limit);
  }

  [[nodiscard]] Bytes live() const { return kept + young + old; }

  Bytes limit;
  CollectionPacer pacer{};
  CollectionPacer::Seconds now{};
  Bytes kept = 0, young = 0, old = 0, peak = 0;
  int full_collections = 0;
};

TEST(CollectionPacer, AProgramWithoutGarbageSoonStopsPaying) {
  Program program{20 * kGiB};
  for (int step = 0; step < 20; ++step) {
    program.allocate(3 * kGiB, Program::Fate::kKept);
    program.kept = 0;
  }
  EXPECT_LE(program.full_collections, 2);
}

TEST(CollectionPacer, AnOperatorsTemporariesAreNotTakenForGarbageTwice) {
  CollectionPacer pacer;
  int collections = 0;
  for (int call = 0; call < 10; ++call) {
    if (!pacer.note_allocation(200 * kMiB, 200 * kMiB, kGiB))
      continue;
    pacer.record({pacer.choose(0, kGiB, {}), 0, 0, {}, {}}, kGiB);
    ++collections;
  }
  EXPECT_EQ(collections, 1);
}

TEST(CollectionPacer, YoungGarbageNeedsNoFullCollection) {
  Program program{20 * kGiB};
  program.allocate(20 * kGiB, Program::Fate::kYoungGarbage);
  EXPECT_LE(program.peak, 128 * kMiB);
  EXPECT_EQ(program.full_collections, 0);
}

TEST(CollectionPacer, OldGarbageDoesNotFillALargeMachine) {
  Program program{500 * kGiB};
  program.allocate(50 * kGiB, Program::Fate::kOldGarbage);
  EXPECT_LE(program.peak, 512 * kMiB);
}

TEST(CollectionPacer, OldGarbageIsCollectedBeforeItWouldBeSpilled) {
  Program program{512 * kMiB};
  program.allocate(300 * kMiB, Program::Fate::kKept);
  program.allocate(10 * kGiB, Program::Fate::kOldGarbage);
  EXPECT_LE(program.peak, 512 * kMiB);
}

TEST(CollectionPacer, GarbageBelowAnEarlierPeakIsFoundInTime) {
  Program program{100 * kGiB};
  program.allocate(20 * kGiB, Program::Fate::kKept);
  program.kept = 0;
  program.allocate(500 * kGiB, Program::Fate::kOldGarbage);
  EXPECT_LE(program.live(), 512 * kMiB);
}

} // namespace
} // namespace elbowroom
