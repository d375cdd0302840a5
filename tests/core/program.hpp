// A program on real pages, with operators that mix words, beside a model in ordinary memory.

#pragma once

#include "host/host_device.hpp"
#include "host/host_pages.hpp"
#include "os/spill_folder.hpp"
#include "support.hpp"

#include <cstring>
#include <random>
#include <thread>

namespace elbowroom::modelled {

using Kind = StorageAccess::Kind;

inline constexpr Bytes kBudget = 48 * kMiB;
/// Only the first word of each of these is other than zero, which keeps the tests quick.
inline constexpr Bytes kRow = 512 * kKiB;

/// Moved only by the thread's own operators, so that a busy machine changes no choice.
inline thread_local std::chrono::steady_clock::time_point work_done;
inline constexpr Bytes kWrittenPerNanosecond = 8;

inline std::uint64_t& word(Address block, Bytes offset) {
  return *static_cast<std::uint64_t*>(pointer_to(block + offset));
}

/// A block holds `seed + offset`, so one number models it.
struct Tensor {
  AddressRange range;
  std::uint64_t seed;

  [[nodiscard, gnu::no_sanitize_thread]] bool is_right() const {
    for (Bytes offset = 0; offset < range.size(); offset += kRow)
      if (word(range.begin, offset) != seed + offset)
        return false;
    return true;
  }
};

/// The arena as one thread's adapter would see it.
struct Bench {
  Bench(bool spills, std::optional<Bytes> budget, HostFeatures features = HostFeatures::probe())
      : pages(features),
        tier(spills
                 ? std::make_unique<DiskTier>(
                       pages, features, SpillSettings{find_spill_folder(std::nullopt), SIZE_MAX, 0})
                 : nullptr),
        host(pages, tier.get(), language,
             {.budget = budget,
              .available = [](Bytes /*held*/) { return 512 * kMiB; },
              .address_space = 64 * kGiB,
              .recompute = true,
              .this_thread = [this]() -> ThreadState& { return thread(); },
              .operator_clock = [] { return work_done; }}) {}

  ThreadState& thread() {
    const std::lock_guard lock(mutex);
    return threads[std::this_thread::get_id()];
  }

  HostPages pages;
  std::unique_ptr<DiskTier> tier;
  HostLanguage language;
  std::mutex mutex;
  std::map<std::thread::id, ThreadState> threads;
  std::atomic<int> recipes = 0;
  std::atomic<int> failures_to_come = 0;
  HostDevice host;
  Arena& arena = host.arena();
};

/// Mixes its inputs into new blocks, or into its last storage.
struct Formula {
  std::uint64_t salt;
  std::vector<Bytes> result_sizes{};
  std::optional<Kind> in_place{};
  Bytes target_size = 0;

  [[nodiscard]] std::uint64_t seed_for(std::span<const std::uint64_t> seeds) const {
    std::uint64_t seed = salt;
    for (const std::uint64_t each : seeds.first(seeds.size() - (in_place == Kind::kFill ? 1 : 0)))
      seed = mixed(seed, each);
    return seed;
  }

  [[nodiscard]] std::vector<AddressRange> run(Bench& bench, std::span<const Address> inputs) const {
    std::vector<AddressRange> results;
    try {
      for (const Bytes size : result_sizes)
        results.push_back(AddressRange::sized(bench.arena.allocate(bench.thread(), size), size));
    } catch (const OutOfMemory&) {
      for (const AddressRange result : results)
        bench.arena.free(bench.thread(), result.begin);
      throw;
    }
    if (in_place)
      results.push_back(AddressRange::sized(inputs.back(), target_size));
    std::vector<std::uint64_t> seeds;
    for (const Address input : inputs)
      seeds.push_back(word(input, 0));
    std::uint64_t seed = seed_for(seeds);
    for (const AddressRange result : results) {
      std::memset(pointer_to(result.begin), 0, result.size());
      for (Bytes offset = 0; offset < result.size(); offset += kRow)
        word(result.begin, offset) = seed + offset;
      ++seed;
      work_done += std::chrono::nanoseconds(result.size() / kWrittenPerNanosecond);
    }
    return results;
  }
};

class TestRecipe final : public Recipe {
public:
  TestRecipe(Bench& bench, Formula formula) : bench_(bench), formula_(std::move(formula)) {
    ++bench_.recipes;
  }
  TestRecipe(const TestRecipe&) = delete;
  TestRecipe& operator=(const TestRecipe&) = delete;
  ~TestRecipe() override { --bench_.recipes; }

  void replay(std::span<const Address> storages, const Offer& offer) const override {
    const std::vector<AddressRange> made = formula_.run(bench_, storages);
    const bool fails = bench_.failures_to_come > 0 && --bench_.failures_to_come == 0;
    for (std::size_t index = 0; index < formula_.result_sizes.size(); ++index) {
      offer(index, made[index]);
      bench_.arena.free(bench_.thread(), made[index].begin);
    }
    if (fails)
      throw std::domain_error("planted");
  }
  [[nodiscard]] const char* name() const override { return "mix"; }
  [[nodiscard]] Bytes footprint() const override { return sizeof *this; }

private:
  Bench& bench_;
  Formula formula_;
};

class Call final : public Operation {
public:
  Call(Bench& bench, Formula formula, std::vector<AddressRange> inputs, bool is_replayable)
      : Operation("mix", 0, !formula.in_place), bench_(bench), formula_(std::move(formula)),
        inputs_(std::move(inputs)), is_replayable_(is_replayable) {
    for (const AddressRange input : inputs_)
      addresses_.push_back(input.begin);
  }

  void list_operands(std::vector<Operand>& operands) const override {
    for (const AddressRange input : inputs_)
      operands.push_back({input, 0});
  }
  void list_results(std::vector<Operand>& /*results*/) const override {}
  void offer_storages() const override {}
  void attempt() override { results = formula_.run(bench_, addresses_); }
  void rewind() override {}

  [[nodiscard]] Prospect prospect(bool /*is_on_gpu*/) const override {
    return is_replayable_ ? Prospect::kGood : Prospect::kNone;
  }
  void list_storages(std::vector<StorageAccess>& storages) const override {
    for (const AddressRange input : inputs_)
      storages.push_back({input, input, Kind::kRead, true});
    if (formula_.in_place)
      storages.back().kind = *formula_.in_place;
  }
  void list_result_storages(std::vector<AddressRange>& storages) const override {
    storages = results;
  }
  [[nodiscard]] std::unique_ptr<Recipe> make_recipe(std::span<const Address> storages,
                                                    Bytes /*allowance*/) const override {
    return std::ranges::equal(storages, addresses_) ? std::make_unique<TestRecipe>(bench_, formula_)
                                                    : nullptr;
  }

  std::vector<AddressRange> results;

private:
  Bench& bench_;
  Formula formula_;
  std::vector<AddressRange> inputs_;
  std::vector<Address> addresses_;
  bool is_replayable_;
};

/// A program's tensors. Whatever it still has at the end is freed.
class Program {
public:
  Program(Bench& bench, std::uint64_t seed) : bench_(bench), random_(seed) {}
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() {
    while (!tensors.empty())
      free(0);
  }

  void call(Formula formula, const std::vector<std::size_t>& operands, bool is_replayable = true) {
    std::vector<AddressRange> inputs;
    std::vector<std::uint64_t> seeds;
    for (const std::size_t index : operands) {
      inputs.push_back(tensors[index].range);
      seeds.push_back(tensors[index].seed);
    }
    formula.target_size = inputs.empty() ? 0 : inputs.back().size();
    Call operation(bench_, formula, inputs, is_replayable);
    run_with_retries({{&bench_.arena, &bench_.thread()}}, operation);
    std::uint64_t seed = formula.seed_for(seeds);
    if (formula.in_place)
      tensors[operands.back()].seed = seed;
    else
      for (const AddressRange result : operation.results)
        tensors.push_back({result, seed++});
  }

  void free(std::size_t index) {
    bench_.arena.free(bench_.thread(), tensors[index].range.begin);
    tensors.erase(tensors.begin() + static_cast<std::ptrdiff_t>(index));
  }

  /// Drops all that can be.
  void squeeze() {
    try {
      bench_.arena.free(bench_.thread(), bench_.arena.allocate(bench_.thread(), kBudget));
    } catch (const OutOfMemory&) { // NOLINT(bugprone-empty-catch)
    }
  }

  /// Page protection orders it against a transfer, which ThreadSanitizer cannot see.
  [[gnu::no_sanitize_thread]] void write_through_pointer(Tensor& tensor) {
    bench_.arena.pointers().escape(tensor.range.begin, below(4) == 0);
    EXPECT_TRUE(tensor.is_right());
    ++tensor.seed;
    for (Bytes offset = 0; offset < tensor.range.size(); offset += kRow)
      ++word(tensor.range.begin, offset);
  }

  void take_random_step() {
    std::vector<std::size_t> operands;
    for (std::size_t count = tensors.empty() ? 0 : below(3) + 1; count > 0; --count)
      if (const std::size_t index = recent(); std::ranges::count(operands, index) == 0)
        operands.push_back(index);
    const std::size_t choice = operands.empty() ? 0 : below(20);
    if (choice < 9 && tensors.size() < 24) {
      Formula formula{random_(), {any_size()}};
      if (below(5) == 0)
        formula.result_sizes.push_back(any_size());
      operands.resize(below(6) == 0 ? 0 : operands.size());
      call(formula, operands, below(12) != 0);
    } else if (choice < 13) {
      free(operands[0]);
    } else if (choice < 18) {
      call({random_(), {}, below(4) == 0 ? Kind::kFill : Kind::kUpdate}, operands, below(8) != 0);
    } else if (choice == 18) {
      write_through_pointer(tensors[operands[0]]);
    } else {
      Tensor& tensor = tensors[below(tensors.size())];
      bench_.arena.pointers().escape(tensor.range.begin, false);
      EXPECT_TRUE(tensor.is_right());
    }
  }

  std::vector<Tensor> tensors;

private:
  std::size_t below(std::size_t limit) { return random_() % limit; }
  std::size_t recent() {
    return tensors.size() - 1 -
           below(below(3) == 0 ? tensors.size() : std::min<std::size_t>(3, tensors.size()));
  }
  Bytes any_size() { return std::array{64 * kKiB, 2 * kMiB, 3 * kMiB, 4 * kMiB}[below(4)]; }

  Bench& bench_;
  std::mt19937_64 random_;
};

inline void run_at_random(Bench& bench, std::uint64_t seed, int steps) {
  Program program(bench, seed);
  for (int step = 0; step < steps && !::testing::Test::HasFailure(); ++step) {
    try {
      program.take_random_step();
    } catch (const OutOfMemory&) {
      if (!program.tensors.empty())
        program.free(0);
    } catch (const std::domain_error&) { // NOLINT(bugprone-empty-catch)
    }
    bench.arena.check();
    if (step % 50 == 0 && seed % 2 == 0)
      bench.failures_to_come = 3;
  }
  bench.failures_to_come = 0;
  ASSERT_LE(bench.arena.statistics().peak_reserved, bench.arena.budget());
}

inline void expect_nothing_left(Bench& bench) {
  const Statistics figures = bench.arena.statistics();
  EXPECT_EQ(figures.live, 0);
  EXPECT_EQ(figures.in_use, 0);
  EXPECT_EQ(figures.dropped, 0);
  EXPECT_EQ(bench.recipes, 0);
}

} // namespace elbowroom::modelled
