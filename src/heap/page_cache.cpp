#include "heap/page_cache.hpp"

namespace elbowroom {

PageCache::PageCache(PageBackend& backend, AddressRange whole, AddressRange parking)
    : backend_(backend), frames_(whole), parking_(parking), next_spot_(parking.begin) {}

void PageCache::uncache(Address page) {
  cached_.erase(page);
  frames_[page].cached = false;
}

void PageCache::set_moved(Address page, bool moved) {
  if (std::exchange(frames_[page].moved, moved) != moved)
    moved ? ++moved_pages_ : --moved_pages_;
}

void PageCache::release_last() {
  const Address page = *cached_.rbegin();
  uncache(page);
  backend_.release(page_at(page));
  set_moved(page, false);
  if (parking_.contains(page))
    return_spot(page);
}

/// Whether or not it succeeds, the cache is one page smaller.
bool PageCache::move_last_to(Address page) {
  const Address from = *cached_.rbegin();
  if (moved_pages_ >= backend_.move_allowance() || !backend_.move(from, page)) {
    release_last();
    return false;
  }
  uncache(from);
  set_moved(from, false);
  set_moved(page, true);
  if (parking_.contains(from))
    return_spot(from);
  return true;
}

bool PageCache::fill(AddressRange range) {
  // Claim the pages that are already in place first, so that none is moved within the range.
  std::vector<Address> cold;
  for (Address page = range.begin; page < range.end; page += kPageSize) {
    if (is_cached(page))
      uncache(page);
    else
      cold.push_back(page);
  }
  std::erase_if(cold, [&](Address page) { return !cached_.empty() && move_last_to(page); });
  in_use_ += range.size();

  for (auto first = cold.begin(); first != cold.end();) {
    auto last = first;
    while (last + 1 != cold.end() && last[1] == *last + kPageSize)
      ++last;
    if (!backend_.back({*first, *last + kPageSize})) {
      for (Address page = range.begin; page < range.end; page += kPageSize) {
        if (first != cold.end() && *first == page) {
          ++first;
          in_use_ -= kPageSize;
        } else {
          keep(page);
        }
      }
      return false;
    }
    for (; first <= last; ++first)
      set_moved(*first, false);
  }
  return true;
}

void PageCache::keep(Address page) {
  cached_.insert(page);
  frames_[page].cached = true;
  in_use_ -= kPageSize;
}

void PageCache::trim_to(Bytes limit) {
  while (held() > limit && !cached_.empty())
    release_last();
}

std::optional<Address> PageCache::borrow() {
  if (!cached_.empty() && parking_.contains(*cached_.rbegin())) {
    const Address page = *cached_.rbegin();
    uncache(page);
    in_use_ += kPageSize;
    return page;
  }
  const auto spot = take_spot();
  if (spot && !fill(page_at(*spot))) {
    return_spot(*spot);
    return std::nullopt;
  }
  return spot;
}

std::optional<Address> PageCache::take_spot() {
  if (!free_spots_.empty()) {
    const Address spot = free_spots_.back();
    free_spots_.pop_back();
    return spot;
  }
  if (next_spot_ == parking_.end)
    return std::nullopt;
  return std::exchange(next_spot_, next_spot_ + kPageSize);
}

void PageCache::return_spot(Address spot) {
  set_moved(spot, false);
  free_spots_.push_back(spot);
}

void PageCache::set_inherited(bool inherited) {
  for (const Address page : cached_)
    backend_.set_inherited(page_at(page), inherited);
}

} // namespace elbowroom
