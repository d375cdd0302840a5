#include "heap/fake_pages.hpp"
#include "heap/heap.hpp"

#include <gtest/gtest.h>

#include <random>

namespace elbowroom {
namespace {

class HeapTest : public ::testing::Test {
protected:
  std::optional<AddressRange> allocate(Bytes size) {
    const auto range = heap.find(size, Heap::zone_for(size), [](Address) { return true; });
    return range && heap.place(*range) ? range : std::nullopt;
  }

  AddressRange must_allocate(Bytes size) { return allocate(size).value_or(AddressRange{}); }

  void free(AddressRange block) {
    const AddressRange own = heap.own_pages(block);
    for (Address page = own.begin; page < own.end; page += kPageSize)
      heap.cache().keep(page);
    heap.remove(block);
  }

  FakePages pages;
  Heap heap{pages, 64 * kGiB};
};

TEST_F(HeapTest, NeighboursShareAPage) {
  const AddressRange first = must_allocate(3 * kMiB);
  EXPECT_EQ(must_allocate(3 * kMiB).begin, first.end);
  EXPECT_EQ(pages.held(), 6 * kMiB);
}

TEST_F(HeapTest, AWarmRangeIsReusedWithNoCall) {
  free(must_allocate(9 * kMiB));
  const std::size_t calls = pages.mapping_calls();
  EXPECT_FALSE(must_allocate(9 * kMiB).empty());
  EXPECT_EQ(pages.mapping_calls(), calls);
}

TEST_F(HeapTest, ScatteredFreePagesServeOneLargeBlock) {
  std::vector<AddressRange> blocks(20);
  for (AddressRange& block : blocks)
    block = must_allocate(4 * kMiB);
  for (std::size_t index = 0; index < blocks.size(); index += 2)
    free(blocks[index]);
  EXPECT_FALSE(must_allocate(40 * kMiB).empty());
  EXPECT_EQ(pages.peak_held(), 80 * kMiB);
}

TEST_F(HeapTest, ABlockAvoidsAClosedPage) {
  const AddressRange first = must_allocate(3 * kMiB);
  const auto second = heap.find(kMiB, Zone::kLarge, [](Address) { return false; });
  EXPECT_EQ(second, AddressRange::sized(first.begin + 4 * kMiB, kMiB));
}

TEST_F(HeapTest, AnAbsurdSizeHasNoPlace) {
  EXPECT_FALSE(allocate(SIZE_MAX));
  EXPECT_FALSE(allocate(60 * kGiB));
}

TEST_F(HeapTest, AgreesWithAModelWhileTheSystemFails) {
  std::mt19937_64 random(1);
  pages.fail_when([&] { return random() % 10 == 0; });
  std::vector<AddressRange> blocks;
  Bytes most_in_use = 0;
  for (int step = 0; step < 4000; ++step) {
    if (blocks.size() > random() % 60) {
      std::swap(blocks[random() % blocks.size()], blocks.back());
      free(blocks.back());
      blocks.pop_back();
    } else if (const Bytes size = 1 + random() % (64 * kKiB << random() % 9);
               const auto block = allocate(size)) {
      ASSERT_EQ(block->begin % kAlignment, 0);
      ASSERT_GE(block->size(), size);
      for (const AddressRange other : blocks)
        ASSERT_FALSE(other.overlaps(*block));
      blocks.push_back(*block);
    }
    if (step % 500 == 499)
      heap.cache().trim_to(0);

    std::set<Address> used;
    for (const AddressRange block : blocks)
      for (Address page = page_at(block.begin).begin; page < block.end; page += kPageSize)
        used.insert(page);
    for (const Address page : used)
      ASSERT_TRUE(pages.is_backed(page) && !heap.cache().is_cached(page));
    most_in_use = std::max(most_in_use, used.size() * kPageSize);
    ASSERT_EQ(heap.cache().in_use(), used.size() * kPageSize);
    ASSERT_EQ(heap.cache().held(), pages.held());
  }
  // A placement that fails may have taken pages for part of one block.
  EXPECT_LE(pages.peak_held(), most_in_use + 16 * kMiB);
}

TEST(Slabs, KnowEachBlockByItsFirstByteAlone) {
  const AddressRange zone = AddressRange::sized(kGiB, kSizeClassCount * kSlabSize);
  Slabs slabs(zone);
  for (std::size_t size_class = 0; size_class < kSizeClassCount; ++size_class) {
    const Address slab = zone.begin + size_class * kSlabSize;
    const Bytes size = kClassSizes[size_class];
    ASSERT_FALSE(slabs.unmark(slab));
    slabs.add(slab, size_class);
    for (Bytes offset = 0; offset + size <= kSlabSize; offset += size)
      slabs.mark(slab + offset);
    for (Bytes offset = kSlabSize; offset-- > 0;)
      ASSERT_EQ(slabs.unmark(slab + offset), offset % size == 0 && offset + size <= kSlabSize)
          << offset << " in blocks of " << size;
  }
}

TEST(SizeClasses, AreTheSmallestThatFit) {
  for (Bytes size = 1; size <= kLargestSmallBlock; ++size) {
    const std::size_t size_class = size_class_of(size);
    ASSERT_GE(kClassSizes[size_class], size);
    ASSERT_TRUE(size_class == 0 || kClassSizes[size_class - 1] < size);
    ASSERT_EQ(kClassSizes[size_class] % kAlignment, 0);
  }
}

} // namespace
} // namespace elbowroom
