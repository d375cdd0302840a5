#include "host/disk_tier.hpp"
#include "os/spill_folder.hpp"
#include "support.hpp"

#include <sys/mman.h>
#include <sys/wait.h>

#include <thread>

namespace elbowroom {
namespace {

class DiskTierTest : public ::testing::TestWithParam<const char*> {
protected:
  DiskTierTest() {
    EXPECT_TRUE(pages.back(page.range));
    fill(page.range, 1);
  }

  static Transfer again(const Transfer& last, Address frame) {
    return {.range = last.range,
            .copy = last.copy,
            .frame = frame,
            .adopted = last.adopted,
            .is_shared = last.is_shared};
  }

  bool evict(Transfer& transfer) {
    transfer = again(transfer, transfer.adopted || transfer.is_shared ? 0 : staged);
    tier.evict({&transfer, 1});
    if (transfer.frame_is_backed)
      pages.release(page_at(staged));
    return transfer.done;
  }

  bool restore(Transfer& transfer) {
    EXPECT_TRUE(pages.back(page_at(staged)));
    transfer = again(transfer, transfer.copy.slot == kNoSlot ? 0 : staged);
    tier.restore({&transfer, 1});
    return transfer.done;
  }

  bool drop_faulted_in() {
    page = again(page, 0);
    tier.drop_faulted_in(page);
    return page.done;
  }

  /// Spills `count` more pages, and returns how many it could.
  int fill_file(int count) {
    for (int index = 0; index < count; ++index) {
      Transfer other{page_at(staged + ++others * kPageSize), {}};
      EXPECT_TRUE(pages.back(other.range));
      fill(other.range, 99);
      if (!evict(other)) {
        EXPECT_TRUE(holds(other.range, 99));
        fill(other.range, 0);
        return index;
      }
    }
    return count;
  }

  HostFeatures features = HostFeatures::probe().without(GetParam());
  HostPages pages{features};
  DiskTier tier{pages, features, {.folder = find_spill_folder({}), .limit = 4 * kPageSize}};
  Address base = pages.reserve(kGiB).value_or(AddressRange{}).begin;
  Address staged = base + 8 * kPageSize;
  Bytes others = 0;
  Transfer page{page_at(base), {}};
};

/// For what only a private mapping has: a fingerprint, faulted-in pages, and a slot that a child
/// shares.
class PrivateTierTest : public DiskTierTest {};

TEST_P(DiskTierTest, ASpilledPageTakesNoMemoryAndComesBack) {
  ASSERT_TRUE(evict(page));
  EXPECT_EQ(in_memory(page.range), 0);
  ASSERT_TRUE(restore(page));
  EXPECT_TRUE(holds(page.range, 1));
}

TEST_P(DiskTierTest, AWriteToASpilledPageSurvivesItsRestore) {
  ASSERT_TRUE(evict(page));
  const AddressRange part = AddressRange::sized(base + 20'000, 10'000);
  fill(part, 5000);
  ASSERT_TRUE(restore(page));
  ASSERT_TRUE(evict(page));
  EXPECT_TRUE(holds(part, 5000));
  EXPECT_TRUE(holds({base, part.begin}, 1));
}

TEST_P(PrivateTierTest, APageIsWrittenAgainOnlyIfItChanged) {
  for (const bool changes_first : {true, false}) {
    Transfer other{page_at(base + (changes_first ? 1 : 2) * kPageSize), {}};
    ASSERT_TRUE(pages.back(other.range) && evict(other));
    std::uint64_t word = 0;
    for (const bool changes : {changes_first, false, true, false}) {
      ASSERT_TRUE(restore(other));
      words_of(other.range).back() = word += changes ? 1 : 0;
      ASSERT_TRUE(evict(other));
      EXPECT_EQ(other.traffic, changes ? kPageSize : 0);
      EXPECT_EQ(words_of(other.range).back(), word);
    }
  }
}

TEST_P(PrivateTierTest, FaultedInAreDroppedAndWhatTheyWroteIsKept) {
  ASSERT_TRUE(evict(page));
  (void)tier.may_have_faulted_in();
  ASSERT_TRUE(holds(page.range, 1));
  EXPECT_TRUE(tier.may_have_faulted_in());
  ASSERT_TRUE(drop_faulted_in());
  EXPECT_EQ(page.traffic, 0);
  EXPECT_LT(in_memory(page.range), kPageSize / 2);

  fill(page.range, 2);
  EXPECT_EQ(tier.find_faulted_in(page.range).written, kPageSize);
  ASSERT_TRUE(drop_faulted_in());
  EXPECT_TRUE(page.is_shared);
  EXPECT_EQ(tier.find_faulted_in(page.range).written, 0);
  EXPECT_TRUE(holds(page.range, 2));
}

TEST_P(PrivateTierTest, ADamagedPageIsNotRestoredAndCannotBeRead) {
  ASSERT_TRUE(evict(page));
  damage_spill_file();
  EXPECT_FALSE(restore(page));
  EXPECT_TRUE(page.is_damaged);
  EXPECT_DEATH((void)*static_cast<volatile char*>(pointer_to(base)), "");
}

TEST_P(PrivateTierTest, SavingFaultedInDoesNotHideDamage) {
  ASSERT_TRUE(evict(page));
  words_of(page.range).front() = 7;
  damage_spill_file();
  EXPECT_FALSE(drop_faulted_in());
  EXPECT_TRUE(page.is_damaged);
}

TEST_P(DiskTierTest, NoStoreIsLostToATransfer) {
  fill(page.range, 0);
  std::atomic<bool> stop = false;
  std::array<std::uint64_t, 2> rounds{};
  const auto add = [&](std::size_t first) {
    for (; !stop; ++rounds[first])
      for (std::size_t index = first; index < words_of(page_at(base)).size(); index += 4096)
        ++std::atomic_ref(words_of(page_at(base))[index]);
  };
  std::thread even(add, 0);
  std::thread odd(add, 1);
  for (int round = 0; round < 25; ++round)
    EXPECT_TRUE(evict(page) && restore(page));
  EXPECT_TRUE(evict(page));
  if (!page.is_shared)
    tier.share(page = again(page, 0), false);
  EXPECT_TRUE(page.is_shared && restore(page) && evict(page));
  stop = true;
  even.join();
  odd.join();
  for (std::size_t index = 0; index < words_of(page.range).size(); ++index)
    ASSERT_EQ(words_of(page.range)[index], index + (index % 4096 < 2 ? rounds[index % 4096] : 0));
}

TEST_P(PrivateTierTest, AFullFileRefusesAPageAndReusesSpaceThatIsFreed) {
  ASSERT_TRUE(evict(page));
  EXPECT_EQ(fill_file(5), 3);
  EXPECT_NE(tier.trouble().find("--spill-limit"), std::string::npos);
  tier.unmap(page, 0);
  tier.discard(page.copy.slot);
  EXPECT_EQ(fill_file(5), 1);
  EXPECT_EQ(tier.size(), 4 * kPageSize);
}

TEST_P(PrivateTierTest, AChildsSlotIsReusedOnlyOnceTheChildHasGone) {
  ASSERT_TRUE(evict(page));
  std::array<int, 2> pipe{};
  ASSERT_EQ(::pipe(pipe.data()), 0);
  tier.before_fork();
  const pid_t child = ::fork();
  if (child == 0) {
    ::close(pipe[1]);
    char unused = 0;
    ::_exit(::read(pipe[0], &unused, 1) == 0 && holds(page.range, 1) ? 0 : 1);
  }
  tier.after_fork();
  tier.unmap(page, 0);
  tier.discard(page.copy.slot);
  EXPECT_EQ(fill_file(5), 3);

  ::close(pipe[1]);
  ::close(pipe[0]);
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(fill_file(5), 1);
}

TEST_P(DiskTierTest, AnonymousMemoryIsHandedBackAnonymous) {
  const ScratchMapping memory(3 * kPageSize);
  const Address begin = round_up(memory.range().begin, kPageSize) + 16 * system_page_size();
  Transfer part{
      .range = AddressRange::sized(begin, kMiB), .copy = {}, .adopted = MemoryKind::kUnknown};
  fill(memory.range(), 1);
  ASSERT_TRUE(evict(part) && restore(part) && evict(part));
  tier.hand_back(part, true);
  EXPECT_TRUE(holds(memory.range(), 1));
  ASSERT_TRUE(advise(part.range, Advice::kDontNeed));
  EXPECT_EQ(words_of(part.range).front(), 0);
}

TEST_P(DiskTierTest, EveryPageOfARunIsLookedAt) {
  ASSERT_TRUE(pages.back(page_at(base + kPageSize)));
  std::array run{
      Transfer{.range = page.range, .copy = {}, .adopted = MemoryKind::kAnonymous},
      Transfer{.range = page_at(base + kPageSize), .copy = {}, .adopted = MemoryKind::kUnknown}};
  tier.evict(run);
  EXPECT_EQ(run[1].adopted, MemoryKind::kAnonymous);
}

TEST_P(DiskTierTest, MemoryAboutToBeFreedIsNotReadBack) {
  page.adopted = MemoryKind::kAnonymous;
  ASSERT_TRUE(evict(page));
  tier.hand_back(page, false);
  EXPECT_EQ(in_memory(page.range), 0);
  EXPECT_EQ(classify(page.range), MemoryKind::kAnonymous);
  EXPECT_EQ(fill_file(5), 4);
}

TEST_P(DiskTierTest, AnAbandonedSlotIsReusedOnlyOnceItIsUnmapped) {
  page.adopted = MemoryKind::kPrivateFile;
  ASSERT_TRUE(evict(page));
  tier.hand_back(page, true);
  EXPECT_EQ(fill_file(5), 3);
  EXPECT_TRUE(holds(page.range, 1));
  pages.release(page.range);
  EXPECT_EQ(fill_file(5), 1);
}

TEST_P(DiskTierTest, SharedMemoryIsNeverReplaced) {
  ASSERT_NE(::mmap(pointer_to(base), kPageSize, PROT_READ | PROT_WRITE,
                   MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
            MAP_FAILED);
  page.adopted = MemoryKind::kUnknown;
  EXPECT_FALSE(evict(page));
  EXPECT_EQ(page.adopted, MemoryKind::kOffLimits);
}

TEST_P(PrivateTierTest, AFilesUnwrittenPageStaysThatFiles) {
  const Descriptor file = create_nameless_file(find_spill_folder({}));
  ASSERT_EQ(::pwrite(file.get(), pointer_to(base), kPageSize, 0), kPageSize);
  ASSERT_NE(::mmap(pointer_to(base), kPageSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED,
                   file.get(), 0),
            MAP_FAILED);
  page.adopted = MemoryKind::kUnknown;
  ASSERT_TRUE(holds(page.range, 1) && evict(page));
  EXPECT_EQ(page.traffic + tier.find_faulted_in(page.range).size(), 0);

  const std::uint64_t rewritten = 77;
  ASSERT_EQ(::pwrite(file.get(), &rewritten, 8, 0), 8);
  ASSERT_TRUE(restore(page));
  EXPECT_EQ(words_of(page.range).front(), rewritten);

  fill(page.range, 3);
  ASSERT_TRUE(evict(page));
  EXPECT_TRUE(holds(page.range, 3));
}

INSTANTIATE_TEST_SUITE_P(Each, DiskTierTest,
                         ::testing::Values("", "huge_pages", "page_moves", "pageout", "pagemap",
                                           "direct_io", "overcommit", kAllFeatures),
                         fallback_name);
INSTANTIATE_TEST_SUITE_P(Each, PrivateTierTest,
                         ::testing::Values("", "huge_pages", "page_moves", "pageout", "direct_io",
                                           kAllButSharing),
                         fallback_name);

TEST(Fingerprint, SeesAnyOneBitAndAnySwap) {
  const ScratchMapping memory(kPageSize);
  const auto words = words_of(memory.range());
  const Fingerprint zeros = fingerprint(memory.range());
  for (std::size_t index = 0; index < words.size(); index += 1021) {
    words[index] = std::uint64_t{1} << index % 64;
    ASSERT_TRUE(fingerprint(memory.range()) != zeros);
    words[index] = 0;
  }
  EXPECT_TRUE(fingerprint(memory.range()) == zeros);
  words[3] = 1;
  const Fingerprint first = fingerprint(memory.range());
  std::swap(words[3], words[3 + 512]);
  EXPECT_TRUE(fingerprint(memory.range()) != first);
}

} // namespace
} // namespace elbowroom
