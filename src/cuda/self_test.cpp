#include "cuda/self_test.hpp"

#include "cuda/pinned_tier.hpp"

#include <algorithm>

namespace elbowroom {
namespace {

using cuda::Unusable;

/// Three addresses on a GPU, and a page of host memory to compare with. Every step throws
/// `Unusable`.
class Bench {
public:
  explicit Bench(cuda::Context& context)
      : context_(context), streams_(context),
        pages_(context, streams_, {cuda::Location::kDevice, context.index()}),
        copier_(context, streams_), words_(kPageSize / sizeof(unsigned)) {
    const auto has_virtual_memory = context.attribute(cuda::kHasVirtualMemory);
    insist(has_virtual_memory.has_value());
    if (has_virtual_memory == 0)
      throw Unusable("the driver has no virtual memory calls for it");
    const auto granularity = pages_.granularity();
    insist(granularity.has_value());
    if (granularity == 0U || kPageSize % granularity.value_or(1) != 0)
      throw Unusable("the driver cannot make pages of 2 MiB on it");
    const auto range = pages_.reserve(3 * kPageSize);
    insist(range.has_value());
    first_ = range.value_or(AddressRange{}).begin;
    pages_.set_staging(page_at(spare()));
  }

  void try_pages() {
    insist(pages_.back(page_at(first_)));
    write(first_, 1);
    insist(pages_.move(first_, page()));
    expect(page(), 1, 1, "a page that was moved");
  }

  void try_spill(bool is_mappable) {
    PinnedTier tier(context_, streams_, pages_, {.is_mappable = is_mappable});
    insist(pages_.back(page_at(page())));
    write(page(), 2);
    Transfer transfer{.range = page_at(page()), .copy = {}, .frame = spare()};
    tier.evict({&transfer, 1});
    if (!transfer.done)
      throw Unusable(tier.trouble());
    // The page that it comes back to must not be right by having been left alone.
    insist(pages_.reach(spare()) && copier_.fill(spare(), 0));
    if (is_mappable) {
      expect(page(), 2, 1, "a spilled page");
      insist(copier_.fill(page(), 3));
    }
    transfer.done = false;
    tier.restore({&transfer, 1});
    if (!transfer.done)
      throw Unusable(tier.trouble());
    expect(page(), is_mappable ? 3 : 2, is_mappable ? 0 : 1,
           "a page that was spilled and restored");
  }

private:
  [[nodiscard]] Address page() const { return first_ + kPageSize; }
  [[nodiscard]] Address spare() const { return first_ + 2 * kPageSize; }

  void insist(bool has_worked) const {
    if (!has_worked)
      throw Unusable(context_.trouble());
  }

  void write(Address to, unsigned first) {
    for (unsigned& word : words_)
      word = first++;
    insist(copier_.copy({to, address_of(words_.data())}));
  }

  void expect(Address at, unsigned first, unsigned step, const std::string& what) {
    std::fill(words_.begin(), words_.end(), 0);
    insist(copier_.copy({address_of(words_.data()), at}));
    for (const unsigned word : words_)
      if (word != std::exchange(first, first + step))
        throw Unusable(what + " read wrong");
  }

  cuda::Context& context_;
  cuda::Streams streams_;
  cuda::CudaPages pages_;
  cuda::Copier copier_;
  std::vector<unsigned> words_;
  Address first_ = 0;
};

} // namespace

GpuAbility test_gpu(cuda::Context& context) {
  using Level = GpuAbility::Level;
  try {
    Bench(context).try_pages();
  } catch (const Unusable& error) {
    return {Level::kNothing, error.what()};
  }
  std::string obstacle;
  for (const Level level : {Level::kReachableSpills, Level::kUnmappedSpills}) {
    try {
      Bench(context).try_spill(level == Level::kReachableSpills);
      return {level, obstacle};
    } catch (const Unusable& error) {
      obstacle = error.what();
    }
  }
  return {Level::kPages, obstacle};
}

} // namespace elbowroom
