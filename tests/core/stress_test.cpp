// 32 threads on one arena, with real memory and a real file. `make sanitize` runs it too.

#include "program.hpp"

namespace elbowroom {
namespace {

using Ranges = TestOperation::Ranges;
constexpr Bytes kStressBudget = 64 * kMiB;
constexpr std::uint64_t kThreads = 32;

struct Tensor {
  AddressRange range;
  std::uint64_t seed;
};

class Stress : public ::testing::Test {
protected:
  /// Runs an operator that checks `input`, if there is one, and makes a block.
  Tensor make(ThreadState& state, Bytes size, std::uint64_t seed, std::optional<Tensor> input) {
    TestOperation operation(0, input ? Ranges{input->range} : Ranges{}, [&] {
      const AddressRange block = AddressRange::sized(arena.allocate(state, size), size);
      EXPECT_TRUE(!input || holds(input->range, input->seed));
      fill(block, seed);
      return Ranges{block};
    });
    run_with_retries({{&arena, &state}}, operation);
    return {operation.results.front(), seed};
  }

  /// Tensors go through one pile, so that most are used and freed by a thread that did not make
  /// them.
  std::optional<Tensor> trade(std::optional<Tensor> tensor, std::uint64_t place) {
    const std::lock_guard lock(mutex);
    return std::exchange(pile[place % pile.size()], tensor);
  }

  void work(std::uint64_t seed) {
    ThreadState state;
    std::mt19937_64 random(seed);
    for (int step = 0; step < 60; ++step) {
      const std::optional<Tensor> input = trade(std::nullopt, random());
      const Bytes size = 8 + 8 * (random() % (Bytes{1} << (random() % 2 == 0 ? 19 : 10)));
      const Tensor result = make(state, size, random(), input);
      for (const std::optional<Tensor> dead : {input, trade(result, random())})
        if (dead)
          arena.free(state, dead->range.begin);
      if (random() % 20 == 0)
        meddle(state, random());
      arena.check();
    }
    arena.retire(state);
  }

  void meddle(ThreadState& state, std::uint64_t choice) {
    if (choice % 4 == 0)
      (void)arena.try_budget(choice % 8 == 0 ? kStressBudget : kStressBudget / 2);
    else if (choice % 4 == 1)
      arena.trim();
    else if (choice % 4 == 2)
      arena.retire(state);
    else
      EXPECT_LE(arena.statistics().reserved, kStressBudget);
  }

  HostFeatures features = HostFeatures::probe();
  HostPages pages{features};
  DiskTier tier{pages, features, {.folder = find_spill_folder({})}};
  HostLanguage language;
  HostDevice host{pages, &tier, language, {.budget = kStressBudget, .address_space = 16 * kGiB}};
  Arena& arena = host.arena();
  ThreadState thread;
  std::mutex mutex;
  std::array<std::optional<Tensor>, 200> pile;
};

TEST_F(Stress, ThreadsTradeBlocksWhileTheBudgetChanges) {
  {
    std::vector<std::jthread> threads;
    for (std::uint64_t seed = 0; seed < kThreads; ++seed)
      threads.emplace_back([this, seed] { work(seed); });
  }
  for (const std::optional<Tensor>& tensor : pile) {
    if (!tensor)
      continue;
    arena.free(thread, make(thread, 8, 0, tensor).range.begin);
    arena.free(thread, tensor->range.begin);
  }
  arena.retire(thread);
  arena.trim();
  const Statistics figures = arena.statistics();
  EXPECT_GT(figures.restored, 0);
  EXPECT_LE(figures.peak_reserved, kStressBudget);
  EXPECT_EQ(figures.live + figures.reserved + figures.on_disk, 0);
}

TEST(StressRecomputing, ThreadsDropAndRebuildBesideEachOther) {
  modelled::Bench bench(true, 4 * kStressBudget);
  {
    std::vector<std::jthread> threads;
    for (std::uint64_t seed = 0; seed < kThreads; ++seed)
      threads.emplace_back(modelled::run_at_random, std::ref(bench), 2 * seed + 1, 60);
  }
  expect_nothing_left(bench);
  EXPECT_GT(bench.arena.statistics().recomputed, 0);
}

using StressDeathTest = Stress;

TEST_F(StressDeathTest, ADoubleOrWildFreeEndsTheProcessWithTheCause) {
  constexpr const char* kCause = "freed twice, or never allocated";
  for (const Bytes size : {Bytes{128}, 3 * kKiB, kLargestSmallBlock, 4 * kMiB}) {
    const Address block = arena.allocate(thread, size);
    EXPECT_DEATH(arena.free(thread, block + kAlignment), kCause);
    EXPECT_DEATH(arena.free(thread, block + size), kCause);
    EXPECT_DEATH(arena.free(thread, block + 64 * kMiB), kCause);
    arena.free(thread, block);
    EXPECT_DEATH(arena.free(thread, block), kCause);
    arena.retire(thread);
    EXPECT_DEATH(arena.free(thread, block), kCause);
  }
}

} // namespace
} // namespace elbowroom
