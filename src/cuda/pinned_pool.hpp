#pragma once

#include "base/mutex.hpp"
#include "cuda/cuda_pages.hpp"

#include <functional>

namespace elbowroom {

/// How pinned memory comes out of the host's budget. Neither is called with an arena's lock held.
struct HostAllowance {
  std::function<bool(Bytes)> claim = [](Bytes) { return true; };
  std::function<void(Bytes)> give_back = [](Bytes) {};
};

struct PinnedSize {
  Bytes now = 0;
  Bytes peak = 0;
};

/// Pages of pinned host memory that a GPU can copy to. They are kept once made, since one takes
/// 230 µs to make and 170 to fill. Thread-safe.
class PinnedPool {
public:
  /// Only with `is_mappable` can its pages stand in at a GPU's addresses.
  PinnedPool(cuda::Context& context, cuda::Streams& streams, bool is_mappable,
             HostAllowance allowance);
  PinnedPool(const PinnedPool&) = delete;
  PinnedPool& operator=(const PinnedPool&) = delete;
  ~PinnedPool();

  /// Sets `trouble` if there is none to be had.
  [[nodiscard]] std::optional<Address> take(std::string& trouble);
  void give_back(Address page);

  /// Hands the idle pages back to the system.
  void trim();

  /// Null unless they are mappable.
  [[nodiscard]] cuda::CudaPages* mappable() { return pages_ ? &*pages_ : nullptr; }
  [[nodiscard]] PinnedSize size() const { return {size_, peak_}; }

private:
  [[nodiscard]] std::optional<Address> make();
  [[nodiscard]] std::optional<Address> take_address();

  cuda::Context& context_;
  cuda::Streams& streams_;
  HostAllowance allowance_;
  std::optional<cuda::CudaPages> pages_;
  Mutex mutex_{Rank::kGpuTier};
  std::vector<Address> idle_;
  std::vector<Address> unbacked_;
  std::atomic<Bytes> size_ = 0;
  std::atomic<Bytes> peak_ = 0;
};

} // namespace elbowroom
