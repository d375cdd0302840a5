#include "os/buffer_pool.hpp"

#include <sys/mman.h>

namespace elbowroom {
namespace {

constexpr std::size_t kMostKept = 3;

} // namespace

BufferPool::Buffer::Buffer(BufferPool& pool) : pool_(pool) {
  const std::lock_guard lock(pool_.mutex_);
  if (!pool_.idle_.empty()) {
    memory_ = std::move(pool_.idle_.back());
    pool_.idle_.pop_back();
    return;
  }
  memory_ = std::make_unique<ScratchMapping>(2 * kPageSize);
  if (*memory_ && pool_.huge_pages_)
    advise(page_at(address()), Advice::kHugePage);
}

BufferPool::Buffer::~Buffer() {
  const std::lock_guard lock(pool_.mutex_);
  if (*this && pool_.idle_.size() < kMostKept)
    pool_.idle_.push_back(std::move(memory_));
}

} // namespace elbowroom
