#pragma once

#include "adapter.hpp"

#include <mutex>

namespace elbowroom::cuda_adapter {

/// One GPU's `torch.cuda.memory_stats()`. Thread-safe.
///
/// Allocated bytes are the live tensors', spilled or not, so that a program which acts on them does
/// as it would on stock. Reserved bytes are what the GPU holds.
class Counters {
public:
  void note_allocation(Bytes size) { count(size, &c10::CachingAllocator::Stat::increase); }
  void note_free(Bytes size) { count(size, &c10::CachingAllocator::Stat::decrease); }
  void note_refusal();

  /// `stocks` is what the stock allocator counts for the same GPU.
  [[nodiscard]] caching::DeviceStats read(caching::DeviceStats stocks, const GpuUsage& usage);
  [[nodiscard]] Bytes allocated();

  void reset_peaks();
  void reset_totals(const GpuUsage& usage);

private:
  using StatArray = c10::CachingAllocator::StatArray;

  void count(Bytes size, void (c10::CachingAllocator::Stat::*change)(std::size_t));

  std::mutex mutex_;
  StatArray blocks_{};
  StatArray rounded_{};
  StatArray requested_{};
  std::int64_t refusals_ = 0;
  GpuUsage at_reset_{};
};

} // namespace elbowroom::cuda_adapter
