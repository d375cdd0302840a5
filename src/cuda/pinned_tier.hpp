#pragma once

#include "base/mutex.hpp"
#include "core/spill_tier.hpp"
#include "cuda/copier.hpp"
#include "cuda/pinned_pool.hpp"
#include "os/spill_file.hpp"

namespace elbowroom {

/// Keeps a GPU's pages in pinned host memory and, past that, in a file if one is named.
///
/// A page in mappable host memory stays at its address, where kernels reach it over the bus. Any
/// other leaves its address unmapped. The driver cannot replace a mapping in one step, so no work
/// may be queued on a page during its transfer. A page is always written again, since nothing shows
/// whether a kernel has changed it.
///
/// A contested page is unmapped before it is copied. A kernel that races the transfer then faults,
/// where its write would have been lost in silence.
class PinnedTier final : public SpillTier {
public:
  struct Settings {
    bool is_mappable = true;
    HostAllowance allowance{};
    std::optional<SpillSettings> file{};
    bool direct_io = true;
  };

  /// Throws `std::invalid_argument` if the file cannot be created.
  PinnedTier(cuda::Context& context, cuda::Streams& streams, cuda::CudaPages& pages,
             Settings settings);
  PinnedTier(const PinnedTier&) = delete;
  PinnedTier& operator=(const PinnedTier&) = delete;
  ~PinnedTier() override;

  /// Both need `Transfer::frame`.
  void evict(std::span<Transfer> run) override;
  void restore(std::span<Transfer> run) override;
  void discard(Slot slot) override;
  void unmap(const Transfer& page, Bytes /*may_keep*/) override { pages_.release(page.range); }

  /// Whether it may leave nothing at a spilled page's address, and whether it has for `page`.
  [[nodiscard]] bool may_unmap() const;
  [[nodiscard]] bool is_unmapped(AddressRange page) const { return !pages_.is_mapped(page.begin); }

  /// From now on an eviction fails sooner than do that. `cause` is a clause.
  void stop_unmapping(const std::string& cause);

  void trim() override { pool_.trim(); }

  [[nodiscard]] Bytes size() const override { return file_ ? file_->size() : 0; }
  [[nodiscard]] Bytes capacity() override { return SIZE_MAX; }
  [[nodiscard]] std::string location() const override;
  [[nodiscard]] std::string trouble() const override;

  [[nodiscard]] PinnedSize pinned() const { return pool_.size(); }

private:
  /// In pinned memory, or else in the file.
  struct Place {
    Address pinned;
    Slot in_file;
    bool is_lost;
  };

  [[nodiscard]] Slot claim();
  [[nodiscard]] Place place_of(Slot slot) const;
  [[nodiscard]] bool copy(std::span<Transfer* const> pages, bool is_out);
  [[nodiscard]] bool copy_through_file(Transfer& page, Address on_gpu, Slot slot, bool is_out);
  [[nodiscard]] bool map_copy(Address page, Slot slot);
  [[nodiscard]] bool withdraw(const Transfer& page, bool is_out);
  [[nodiscard]] bool put_back(const Transfer& page);
  [[nodiscard]] bool swap_out(Transfer& page);
  [[nodiscard]] bool swap_in(Transfer& page);
  bool fail(std::string trouble);

  cuda::Context& context_;
  cuda::Streams& streams_;
  cuda::CudaPages& pages_;
  PinnedPool pool_;
  cuda::Copier copier_;
  bool is_mappable_;
  std::optional<SpillFile> file_;

  Mutex staging_mutex_{Rank::kGpuTier};
  void* staging_ = nullptr; ///< one pinned page, between the GPU and the file

  mutable Mutex mutex_{Rank::kGpuTier};
  std::vector<Place> places_; ///< slot 1 is first
  std::vector<Slot> free_slots_;
  std::string why_not_unmap_;
  std::string trouble_;
};

} // namespace elbowroom
