#include "cuda/pinned_pool.hpp"

#include "base/sizes.hpp"

namespace elbowroom {
namespace {

constexpr Bytes kAddressesAtOnce = kGiB;

std::optional<Address> pop(std::vector<Address>& addresses) {
  if (addresses.empty())
    return std::nullopt;
  const Address last = addresses.back();
  addresses.pop_back();
  return last;
}

} // namespace

PinnedPool::PinnedPool(cuda::Context& context, cuda::Streams& streams, bool is_mappable,
                       HostAllowance allowance)
    : context_(context), streams_(streams), allowance_(std::move(allowance)) {
  // The driver says -1 on a machine with one node.
  if (is_mappable)
    pages_.emplace(
        context, streams,
        cuda::Location{cuda::Location::kHostNode,
                       std::max(0, context.attribute(cuda::kNearestHostNode).value_or(0))});
}

PinnedPool::~PinnedPool() {
  trim();
}

std::optional<Address> PinnedPool::take_address() {
  const std::lock_guard lock(mutex_);
  if (unbacked_.empty())
    if (const auto range = pages_->reserve(kAddressesAtOnce))
      for (Address end = range->end; end > range->begin; end -= kPageSize)
        unbacked_.push_back(end - kPageSize);
  return pop(unbacked_);
}

std::optional<Address> PinnedPool::make() {
  if (!pages_) {
    void* memory = nullptr;
    return CUDA_TRY(context_, cuMemHostAlloc, &memory, kPageSize, 0)
               ? std::optional(address_of(memory))
               : std::nullopt;
  }
  const auto page = take_address();
  if (!page || pages_->back(page_at(*page)))
    return page;
  const std::lock_guard lock(mutex_);
  unbacked_.push_back(*page);
  return std::nullopt;
}

std::optional<Address> PinnedPool::take(std::string& trouble) {
  std::unique_lock lock(mutex_);
  if (const auto page = pop(idle_))
    return page;
  lock.unlock();
  if (!allowance_.claim(kPageSize)) {
    trouble = "the host's budget has no room past the " + format_size(size_) + " that is pinned";
    return std::nullopt;
  }
  const auto page = make();
  if (page) {
    lock.lock();
    peak_ = std::max<Bytes>(peak_, size_ += kPageSize);
  } else {
    allowance_.give_back(kPageSize);
    trouble = size_ == 0 ? context_.trouble()
                         : "no more than " + format_size(size_) +
                               " could be pinned: " + context_.trouble();
  }
  return page;
}

void PinnedPool::give_back(Address page) {
  const std::lock_guard lock(mutex_);
  idle_.push_back(page);
}

void PinnedPool::trim() {
  std::unique_lock lock(mutex_);
  // A copy whose end was never seen may still be writing to one.
  if (idle_.empty() || !streams_.drain())
    return;
  const Bytes freed = kPageSize * std::erase_if(idle_, [&](Address page) {
                        if (!pages_)
                          return CUDA_TRY(context_, cuMemFreeHost, pointer_to(page));
                        pages_->release(page_at(page));
                        unbacked_.push_back(page);
                        return true;
                      });
  size_ -= freed;
  lock.unlock();
  allowance_.give_back(freed);
}

} // namespace elbowroom
