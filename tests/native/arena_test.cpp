#include <elbowroom/elbowroom.hpp>
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <latch>
#include <numeric>
#include <random>
#include <thread>

namespace elbowroom {
namespace {

constexpr std::size_t kMiB = 1 << 20;
using Words = std::pmr::vector<std::uint64_t>;

Words numbered(Arena& arena, std::size_t size, std::uint64_t first) {
  Words words(size / 8, &arena);
  arena.access("number", {words}, [&] { std::iota(words.begin(), words.end(), first); });
  return words;
}

bool counts_from(const Words& words, std::uint64_t first) {
  return std::all_of(words.begin(), words.end(), [&](auto word) { return word == first++; });
}

bool counts_from(Arena& arena, const Words& words, std::uint64_t first) {
  bool is_right = false;
  arena.access("check", {words}, [&] { is_right = counts_from(words, first); });
  return is_right;
}

std::vector<Words> pile(Arena& arena, std::size_t count, std::size_t size = 4 * kMiB) {
  std::vector<Words> blocks;
  blocks.reserve(count);
  for (std::size_t index = 0; index < count; ++index)
    blocks.push_back(numbered(arena, size, index));
  return blocks;
}

template <class Error, class Action>
std::string message_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "nothing was thrown";
}

std::size_t entries(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

/// The kernel's count, in bytes.
std::size_t status_of(const std::string& field) {
  std::ifstream status("/proc/self/status");
  std::size_t kib = 0;
  for (std::string word; status >> word;)
    if (word == field + ":")
      status >> kib;
  return kib << 10U;
}

TEST(NativeArena, KeepsEightTimesItsBudgetByTheKernelsCount) {
  const std::size_t before = status_of("VmRSS");
  Arena arena({.budget = 16 * kMiB});
  const auto blocks = pile(arena, 32);
  for (std::size_t index = 0; index < blocks.size(); ++index)
    EXPECT_TRUE(counts_from(arena, blocks[index], index));
  const Statistics figures = arena.statistics();
  EXPECT_EQ(figures.live_bytes, 128 * kMiB);
  EXPECT_LE(figures.peak_reserved_bytes, 16 * kMiB);
  EXPECT_GE(figures.on_disk_bytes, 112 * kMiB);
  EXPECT_GE(figures.restored_bytes, 112 * kMiB);
  EXPECT_LE(status_of("VmRSS"), before + 32 * kMiB);
}

TEST(NativeArena, AnUndeclaredAccessHasTheRightBytes) {
  Arena arena({.budget = 16 * kMiB});
  auto blocks = pile(arena, 16);
  std::iota(blocks[0].begin(), blocks[0].end(), 77);
  EXPECT_TRUE(counts_from(blocks[1], 1));
  EXPECT_TRUE(counts_from(arena, blocks[0], 77));
}

TEST(NativeArena, RefusesWhatCannotFitAndGoesOn) {
  Arena arena({.budget = 16 * kMiB});
  const auto blocks = pile(arena, 6);
  bool has_run = false;
  const std::vector<Span> all(blocks.begin(), blocks.end());
  EXPECT_EQ(message_of<OutOfMemory>([&] { arena.access("join", all, [&] { has_run = true; }); }),
            "join needs 36 MiB at once, and the budget is 16 MiB.");
  EXPECT_FALSE(has_run);
  for (const std::size_t size : {32 * kMiB, SIZE_MAX / 2, SIZE_MAX})
    for (const std::size_t alignment : {8, 4096})
      EXPECT_THROW((void)arena.allocate(size, alignment), std::bad_alloc);
  EXPECT_EQ(elbowroom_allocate_at(arena.handle(), 32 * kMiB, "src/grid.c", 41), nullptr);
  EXPECT_TRUE(std::string(elbowroom_error()).starts_with("an allocation at grid.c:41 needs 3"));
  EXPECT_TRUE(counts_from(arena, blocks[0], 0));
}

TEST(NativeArena, NamesTheCauseOfBadInput) {
  const auto refusal = [](const Options& options) {
    return message_of<std::invalid_argument>([&] { const Arena arena(options); });
  };
  EXPECT_TRUE(refusal({.budget = 640}).starts_with("a budget of 640 B is too small"));
  EXPECT_EQ(refusal({.spill_dir = "/no/such"}), "the spill folder '/no/such' does not exist");

  EXPECT_EQ(elbowroom_allocate(nullptr, 1), nullptr);
  EXPECT_STREQ(elbowroom_error(), "the arena is null");
  Arena arena;
  const auto nothing = [](void*) {};
  EXPECT_EQ(elbowroom_access(arena.handle(), "", nullptr, 1, nothing, nullptr), ELBOWROOM_INVALID);
  EXPECT_EQ(elbowroom_access(arena.handle(), "", nullptr, 0, nullptr, nullptr), ELBOWROOM_INVALID);
  EXPECT_THROW(arena.access("", {{&arena, SIZE_MAX}}, [] {}), std::invalid_argument);
  EXPECT_THROW(arena.set_budget(1), std::invalid_argument);
}

TEST(NativeArena, TakesEmptyAndForeignSpans) {
  Arena arena({.budget = 8 * kMiB});
  const std::vector<char> foreign(32 * kMiB);
  const Words empty(&arena);
  int runs = 0;
  arena.access(nullptr, {foreign, empty}, [&] { ++runs; });
  EXPECT_EQ(runs, 1);
  void* const block = elbowroom_allocate(arena.handle(), 0);
  EXPECT_NE(block, nullptr);
  elbowroom_free(arena.handle(), block);
  elbowroom_free(arena.handle(), nullptr);
  EXPECT_EQ(arena.statistics().live_bytes, 0);
}

TEST(NativeArena, AlignsAsAsked) {
  Arena arena({.budget = 16 * kMiB});
  for (std::size_t alignment = 1; alignment <= 2 * kMiB; alignment *= 2) {
    for (const std::size_t size : {1, 100'000}) {
      void* const block = arena.allocate(size, alignment);
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block) % alignment, 0);
      std::memset(block, 0xFF, size);
      arena.deallocate(block, size, alignment);
    }
  }
  EXPECT_EQ(arena.statistics().live_bytes, 0);
}

TEST(NativeArena, CollectsBeforeItRefuses) {
  std::vector<Words> garbage;
  Arena arena({.budget = 16 * kMiB, .spill = false}, [&](bool is_full) {
    const Words scratch(1, &arena);
    if (is_full)
      garbage.clear();
  });
  const Words small = numbered(arena, 8, 0);
  for (int pass = 0; pass < 40; ++pass) {
    Words next = numbered(arena, 6 * kMiB, pass);
    garbage.push_back(std::move(next));
  }
  garbage.clear();
  EXPECT_GT(arena.statistics().collections, 0);
  EXPECT_NE(message_of<OutOfMemory>([&] { pile(arena, 8); }).find("spilling is off"),
            std::string::npos);
}

TEST(NativeArena, WorkRunsOnceAndMayAllocateNestAndThrow) {
  Arena arena({.budget = 16 * kMiB});
  const auto blocks = pile(arena, 8);
  int runs = 0;
  const auto work = [&] {
    ++runs;
    const Words inner = numbered(arena, 4 * kMiB, 5);
    EXPECT_TRUE(counts_from(arena, inner, 5));
    EXPECT_THROW(arena.set_budget(64 * kMiB), std::invalid_argument);
    (void)arena.allocate(12 * kMiB);
  };
  EXPECT_THROW(arena.access("outer", {blocks[0]}, work), OutOfMemory);
  EXPECT_EQ(runs, 1);
  EXPECT_TRUE(counts_from(arena, numbered(arena, 12 * kMiB, 9), 9));
}

TEST(NativeArena, FollowsANewBudgetAndTrims) {
  Arena arena({.budget = 64 * kMiB});
  auto blocks = pile(arena, 12);
  arena.set_budget(16 * kMiB);
  EXPECT_LE(arena.statistics().reserved_bytes, 16 * kMiB);
  EXPECT_TRUE(counts_from(arena, blocks[0], 0));
  blocks.push_back(numbered(arena, 64, 0));
  blocks.clear();
  arena.trim();
  EXPECT_EQ(arena.statistics().reserved_bytes, 0);
}

TEST(NativeArena, ThreadsAccessAtOnce) {
  Arena arena({.budget = 16 * kMiB});
  const auto blocks = pile(arena, 8);
  std::latch both(2);
  std::atomic<int> met = 0;
  const auto meet = [&](const Words& words) {
    arena.access("meet", {words}, [&] { both.arrive_and_wait(), ++met; });
  };
  { const std::jthread first(meet, std::cref(blocks[0])), second(meet, std::cref(blocks[1])); }
  EXPECT_EQ(met, 2);
}

TEST(NativeArena, WhatAnAccessNamesStaysInMemoryHoweverSmall) {
  Arena arena({.budget = 16 * kMiB});
  Words small = numbered(arena, 4096, 0);
  arena.access("wait", {small}, [&] {
    std::jthread([&] { pile(arena, 16); }).join();
    EXPECT_EQ(arena.statistics().on_disk_bytes, 0);
  });
  EXPECT_GT(arena.statistics().spilled_bytes, 0);
}

TEST(NativeArena, ArenasComeAndGoBesideOneUnderLoad) {
  Arena steady({.budget = 24 * kMiB});
  std::atomic<bool> is_over = false;
  const auto load = [&](unsigned seed) {
    std::mt19937 random(seed);
    std::vector<std::pair<Words, std::uint64_t>> kept;
    const int zeros = ::open("/dev/zero", O_RDONLY);
    while (!is_over) {
      const std::size_t size = std::size_t{64} << (random() % 18);
      const std::uint64_t first = random();
      Words words(size / 8, &steady);
      steady.access("read", {words}, [&] {
        EXPECT_EQ(::read(zeros, words.data(), size), size);
        std::iota(words.begin(), words.end(), first);
      });
      kept.emplace_back(std::move(words), first);
      std::swap(kept[random() % kept.size()], kept.back());
      EXPECT_TRUE(random() % 4 == 0 ? counts_from(kept.back().first, kept.back().second)
                                    : counts_from(steady, kept.back().first, kept.back().second));
      if (kept.size() > 24)
        kept.pop_back();
    }
    ::close(zeros);
  };
  {
    const std::jthread a(load, 1), b(load, 2), c(load, 3), d(load, 4);
    for (int pass = 0; pass < 20; ++pass) {
      Arena passing({.budget = 8 * kMiB});
      const auto blocks = pile(passing, 8, 2 * kMiB);
      EXPECT_TRUE(counts_from(passing, blocks[0], 0));
      EXPECT_EQ(passing.statistics().live_bytes, 16 * kMiB);
      (void)passing.allocate(kMiB);
    }
    is_over = true;
  }
  EXPECT_EQ(steady.statistics().live_bytes, 0);
  EXPECT_GT(steady.statistics().spilled_bytes, 0);
  EXPECT_LE(steady.statistics().peak_reserved_bytes, 24 * kMiB);
}

TEST(NativeArena, LeavesNothingBehind) {
  const auto use = [] {
    Arena arena({.budget = 8 * kMiB});
    for (int index = 0; index < 8; ++index)
      std::memset(arena.allocate(3 * kMiB), 1, 3 * kMiB);
  };
  use();
  const std::size_t descriptors = entries("/proc/self/fd");
  const std::size_t addresses = status_of("VmSize");
  const std::size_t resident = status_of("VmRSS");
  for (int pass = 0; pass < 20; ++pass)
    use();
  EXPECT_EQ(entries("/proc/self/fd"), descriptors);
  EXPECT_LE(status_of("VmSize"), addresses + 512 * kMiB); // glibc's own, for new threads
  EXPECT_LE(status_of("VmRSS"), resident + 4 * kMiB);
}

TEST(NativeArena, AForkedChildKeepsItsBytesAndMakesItsOwnArena) {
  Arena arena({.budget = 16 * kMiB});
  auto blocks = pile(arena, 12);
  std::array<int, 2> go{};
  ASSERT_EQ(::pipe(go.data()), 0);
  const pid_t child = ::fork();
  if (child == 0) {
    char signal = 0;
    bool is_right = ::read(go[0], &signal, 1) == 1;
    for (std::size_t index = 0; index < blocks.size(); ++index)
      is_right = is_right && counts_from(arena, blocks[index], index);
    is_right = is_right && elbowroom_allocate(arena.handle(), 1) == nullptr;
    blocks.clear();
    elbowroom_destroy(arena.handle());
    Arena own({.budget = 16 * kMiB});
    ::_exit(is_right && counts_from(own, pile(own, 8)[0], 0) ? 0 : 1);
  }
  blocks.clear();
  blocks = pile(arena, 24, 2 * kMiB);
  ASSERT_EQ(::write(go[1], "", 1), 1);
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(counts_from(arena, blocks[3], 3));
}

} // namespace
} // namespace elbowroom
