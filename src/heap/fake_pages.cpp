#include "heap/fake_pages.hpp"

#include <algorithm>
#include <stdexcept>

namespace elbowroom {

void FakePages::expect(AddressRange range, bool backed) const {
  if (range.empty() || range != range.widened(kPageSize))
    throw std::logic_error("not whole pages");
  if (range.begin < reserved_.begin || range.end > reserved_.end)
    throw std::logic_error("not reserved");
  for (Address page = range.begin; page < range.end; page += kPageSize)
    if (pages_.contains(page) != backed)
      throw std::logic_error(backed ? "not backed" : "already backed");
}

std::optional<AddressRange> FakePages::reserve(Bytes size) {
  const std::lock_guard lock(mutex_);
  if (should_fail_())
    return std::nullopt;
  reserved_.end += size;
  return AddressRange{reserved_.end - size, reserved_.end};
}

bool FakePages::back(AddressRange range) {
  const std::lock_guard lock(mutex_);
  expect(range, false);
  ++mapping_calls_;
  if (should_fail_())
    return false;
  for (Address page = range.begin; page < range.end; page += kPageSize)
    pages_[page] = 0;
  peak_pages_ = std::max(peak_pages_, pages_.size());
  return true;
}

void FakePages::release(AddressRange range) {
  const std::lock_guard lock(mutex_);
  expect(range, true);
  ++mapping_calls_;
  for (Address page = range.begin; page < range.end; page += kPageSize)
    pages_.erase(page);
}

bool FakePages::move(Address from, Address to) {
  const std::lock_guard lock(mutex_);
  expect(AddressRange::sized(from, kPageSize), true);
  expect(AddressRange::sized(to, kPageSize), false);
  ++mapping_calls_;
  if (should_fail_())
    return false;
  auto page = pages_.extract(from);
  page.key() = to;
  pages_.insert(std::move(page));
  return true;
}

void FakePages::set_inherited(AddressRange range, bool /*inherited*/) {
  const std::lock_guard lock(mutex_);
  expect(range, true);
}

void FakePages::fail_when(std::function<bool()> should_fail) {
  const std::lock_guard lock(mutex_);
  should_fail_ = std::move(should_fail);
}

std::uint64_t FakePages::load(Address page) const {
  const std::lock_guard lock(mutex_);
  expect(page_at(page), true);
  return pages_.at(page_at(page).begin);
}

void FakePages::store(Address page, std::uint64_t word) {
  const std::lock_guard lock(mutex_);
  expect(page_at(page), true);
  pages_[page_at(page).begin] = word;
}

bool FakePages::is_backed(Address address) const {
  const std::lock_guard lock(mutex_);
  return pages_.contains(page_at(address).begin);
}

Bytes FakePages::held() const {
  const std::lock_guard lock(mutex_);
  return pages_.size() * kPageSize;
}

Bytes FakePages::peak_held() const {
  const std::lock_guard lock(mutex_);
  return peak_pages_ * kPageSize;
}

std::size_t FakePages::mapping_calls() const {
  const std::lock_guard lock(mutex_);
  return mapping_calls_;
}

} // namespace elbowroom
