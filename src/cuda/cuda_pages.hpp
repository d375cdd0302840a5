#pragma once

#include "base/mutex.hpp"
#include "cuda/streams.hpp"
#include "heap/page_backend.hpp"

#include <set>

namespace elbowroom::cuda {

/// Pages from the driver's virtual memory calls, on a GPU or pinned on the host.
///
/// Each page is a handle and a mapping of its own, since the driver unmaps only whole mappings.
/// No page is unmapped until the work that `Streams` knows to use it is done.
class CudaPages final : public PageBackend {
public:
  CudaPages(Context& context, Streams& streams, Location location);
  CudaPages(const CudaPages&) = delete;
  CudaPages& operator=(const CudaPages&) = delete;
  ~CudaPages() override;

  [[nodiscard]] std::optional<AddressRange> reserve(Bytes size) override;
  [[nodiscard]] bool back(AddressRange range) override;
  void release(AddressRange range) override;
  [[nodiscard]] bool move(Address from, Address to) override;
  [[nodiscard]] bool seal(AddressRange /*range*/) override { return true; }
  bool salvage(Address from, Address to) override;
  [[nodiscard]] bool copy(Address to, AddressRange from) override;
  [[nodiscard]] std::size_t move_allowance() const override { return SIZE_MAX; }
  void set_inherited(AddressRange /*range*/, bool /*inherited*/) override {}
  void set_staging(AddressRange range) override { staging_ = range; }
  [[nodiscard]] std::uint64_t busy_until(Address page) const override;

  /// The smallest page that the driver can make here.
  [[nodiscard]] std::optional<Bytes> granularity();

  /// Maps a staged page, which saves 74 µs by not being mapped until it is needed.
  [[nodiscard]] bool reach(Address page);

  /// `move` and `reach` in one, so that a failure leaves the page where it was.
  [[nodiscard]] bool move_within_reach(Address from, Address to) {
    return relocate(from, to, true);
  }

  /// Shows a page of `owner` at an unbacked address here too, until `release` or `unmap_foreign`.
  [[nodiscard]] bool map_foreign(Address address, CudaPages& owner, Address page);
  [[nodiscard]] bool unmap_foreign(Address address);
  [[nodiscard]] bool is_mapped(Address page) const;

  /// Lets another GPU reach every page, now and later.
  [[nodiscard]] bool grant(Context& peer);

  /// Tries again to unmap what the driver once refused to. False if any is left.
  [[nodiscard]] bool settle();

  /// Pages made and given back so far.
  [[nodiscard]] std::pair<std::uint64_t, std::uint64_t> turnover() const;

private:
  struct Frame {
    Handle handle;
    bool is_mapped = false;
    bool is_foreign = false;
  };

  [[nodiscard]] bool put(Address page, Frame frame, bool is_mapped);
  [[nodiscard]] bool relocate(Address from, Address to, bool maps);
  [[nodiscard]] bool remove(Lock& lock, Address page);
  [[nodiscard]] bool settle(Lock& lock);

  Context& context_;
  Streams& streams_;
  AllocationProperties properties_;
  AddressRange staging_{};

  mutable Mutex mutex_;
  std::vector<AccessRights> rights_;
  std::vector<AddressRange> reservations_;
  std::unordered_map<Address, Frame> frames_;
  /// Let go of by the caller, and not yet by the driver. No page is added while there are any, so
  /// that they never take the GPU over its budget.
  std::set<Address> stuck_;
  std::vector<Handle> stuck_handles_;
  std::uint64_t created_ = 0;
  std::uint64_t released_ = 0;
};

} // namespace elbowroom::cuda
