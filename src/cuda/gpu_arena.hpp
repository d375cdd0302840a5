#pragma once

#include "cuda/gpu_device.hpp"
#include "cuda/pending_frees.hpp"
#include "cuda/self_test.hpp"

namespace elbowroom {

/// An arena on a CUDA GPU that spills to pinned host memory. Thread-safe.
class GpuArena {
public:
  /// Tests the GPU, and says through `settings.notify` what it has to do without. There is no
  /// spilling without `tier`. Throws `cuda::Unusable`.
  GpuArena(cuda::Context& context, HostLanguage& language, const GpuDevice::Settings& own,
           ArenaSettings settings, std::optional<PinnedTier::Settings> tier);

  GpuDevice& device() { return device_; }
  Arena& operator*() { return arena_; }
  Arena* operator->() { return &arena_; }

  /// Zero while it is frozen. Throws `OutOfMemory`.
  [[nodiscard]] Address allocate(ThreadState& thread, Bytes size, void* stream);
  void free(Address block);

  /// For a stream that may not be the block's own.
  void note_use(Address block, cuda::Context& context, void* stream);

  void freeze(bool may_wait);
  void thaw();
  void trim();

  /// False if the driver refuses.
  [[nodiscard]] bool grant(cuda::Context& peer) { return pages_.grant(peer); }

  [[nodiscard]] cuda::Streams& streams() { return streams_; }
  [[nodiscard]] cuda::Context& context() const { return context_; }
  [[nodiscard]] const GpuAbility& ability() const { return ability_; }
  [[nodiscard]] const cuda::CudaPages& pages() const { return pages_; }
  [[nodiscard]] PinnedSize pinned() const { return tier_ ? tier_->pinned() : PinnedSize{}; }

private:
  [[nodiscard]] std::unique_ptr<PinnedTier> open_tier(std::optional<PinnedTier::Settings> tier,
                                                      const std::string& name,
                                                      ArenaSettings& settings);
  [[nodiscard]] ArenaSettings complete(const std::string& name, ArenaSettings settings);

  cuda::Context& context_;
  GpuAbility ability_;
  cuda::Streams streams_;
  cuda::CudaPages pages_;
  std::unique_ptr<PinnedTier> tier_;
  GpuDevice device_;
  Arena& arena_ = device_.arena();
  PendingFrees pending_;
};

} // namespace elbowroom
