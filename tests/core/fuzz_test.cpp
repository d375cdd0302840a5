// Seeded changes to real inputs. FUZZ_SEED and FUZZ_ROUNDS make other and longer runs, and
// `make sanitize` runs them under a cap on time and memory.

#include "analysis/explanation.hpp"
#include "analysis/replay.hpp"
#include "base/sizes.hpp"
#include "os/posix.hpp"
#include "trace/reader.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <random>

namespace elbowroom {
namespace {

std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const char* const text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

class Fuzz : public ::testing::Test {
protected:
  ~Fuzz() override { ::unlink(path.c_str()); }

  std::size_t below(std::size_t limit) { return random() % limit; }

  /// Leaves the first `kept` bytes. `words` are what the format is likely to trip over.
  std::string changed(std::string text, std::size_t kept, const std::vector<std::string>& words) {
    for (std::size_t count = 1 + below(3); count > 0 && text.size() > kept; --count) {
      const auto anywhere = [&] { return kept + below(text.size() - kept); };
      const std::size_t at = anywhere();
      const std::size_t choice = below(5);
      if (choice < 2)
        text[at] = static_cast<char>(choice == 0 ? random() : text[at] + 1 - below(3));
      else if (choice == 2)
        text.replace(at, below(2), words[below(words.size())]);
      else if (choice == 3)
        text.erase(at, 1 + below(16));
      else
        text.insert(at, text.substr(anywhere(), 1 + below(32)));
    }
    return text;
  }

  std::mt19937_64 random{setting("FUZZ_SEED", 0)};
  std::uint64_t rounds = setting("FUZZ_ROUNDS", 1000);
  std::string path = ::testing::TempDir() + "elbowroom-fuzz-" + std::to_string(::getpid());
};

TEST_F(Fuzz, ATraceIsExplainedAndReplayedOrRefused) {
  const auto folder = std::filesystem::path(__FILE__).parent_path() / "../explaining/traces";
  std::vector<std::string> traces;
  for (std::uint32_t version = 1; version <= trace::kTraceVersion; ++version) {
    traces.push_back(
        read_text(folder / ("version-" + std::to_string(version) + ".trace")).value_or(""));
    ASSERT_GT(traces.back().size(), sizeof(trace::Header));
    // As if its run was killed: the checksum at the end would refuse every change.
    traces.back().pop_back();
  }
  const std::vector<std::string> numbers{"\xff\xff\xff\xff\x0f", "\x80\x80\x80\x80\x80\x80\x01",
                                         "\xff\xff\xff\xff\xff\xff\xff\xff\x7f",
                                         "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"};
  std::uint64_t opened = 0;
  for (std::uint64_t round = 0; round < rounds; ++round) {
    std::ofstream(path, std::ios::binary)
        << changed(traces[round % traces.size()], sizeof(trace::Header), numbers);
    try {
      (void)analysis::explain(path);
      ++opened;
      (void)analysis::replay(path);
    } catch (const trace::BadTrace& error) {
      ASSERT_STRNE(error.what(), "");
    }
  }
  EXPECT_GT(opened, rounds / 50);
  EXPECT_LT(opened, rounds);
}

TEST_F(Fuzz, ASizeIsPositiveOrRefused) {
  const std::vector<std::string> sizes{"4GiB", "1.5 gb", "80%", "512Mi", "1073741824", " 2 T "};
  const std::vector<std::string> words{
      "99999999999999999999", "e308", "nan", "inf", "-", ".", "%", "0x", "0000000000", "\xc2\xa0"};
  for (std::uint64_t round = 0; round < 50 * rounds; ++round) {
    const std::string text = changed(sizes[below(sizes.size())], 0, words);
    try {
      const Bytes size = parse_size(text, 16 * kGiB);
      ASSERT_GT(size, 0) << text;
      ASSERT_EQ(parse_size(std::to_string(size), 0), size) << text;
      ASSERT_NE(format_size(size), "");
    } catch (const std::invalid_argument& error) {
      ASSERT_STRNE(error.what(), "");
    }
  }
}

} // namespace
} // namespace elbowroom
