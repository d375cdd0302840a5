#pragma once

#include "base/mutex.hpp"
#include "heap/page_backend.hpp"

#include <cstdint>
#include <functional>
#include <unordered_map>

namespace elbowroom {

/// Pages that exist only as bookkeeping, and fail on demand. Each holds one word.
///
/// Any call that a real back end could not serve throws `std::logic_error`.
class FakePages final : public PageBackend {
public:
  [[nodiscard]] std::optional<AddressRange> reserve(Bytes size) override;
  [[nodiscard]] bool back(AddressRange range) override;
  void release(AddressRange range) override;
  [[nodiscard]] bool move(Address from, Address to) override;
  [[nodiscard]] std::size_t move_allowance() const override { return SIZE_MAX; }
  void set_inherited(AddressRange range, bool inherited) override;

  /// Asked before each call that can fail.
  void fail_when(std::function<bool()> should_fail);

  [[nodiscard]] std::uint64_t load(Address page) const;
  void store(Address page, std::uint64_t word);

  [[nodiscard]] bool is_backed(Address address) const;
  [[nodiscard]] Bytes held() const;
  [[nodiscard]] Bytes peak_held() const;
  [[nodiscard]] std::size_t mapping_calls() const;

private:
  void expect(AddressRange range, bool backed) const;

  mutable Mutex mutex_;
  std::function<bool()> should_fail_ = [] { return false; };
  std::unordered_map<Address, std::uint64_t> pages_;
  AddressRange reserved_{kGiB, kGiB};
  std::size_t peak_pages_ = 0;
  std::size_t mapping_calls_ = 0;
};

} // namespace elbowroom
