#include "cuda/cuda_pages.hpp"

#include <algorithm>

namespace elbowroom::cuda {

CudaPages::CudaPages(Context& context, Streams& streams, Location location)
    : context_(context), streams_(streams), properties_{.location = location},
      rights_{{.location = {Location::kDevice, context.index()}}} {}

CudaPages::~CudaPages() {
  streams_.note_unknown_work();
  Lock lock(mutex_);
  for (const auto& [page, frame] : frames_)
    stuck_.insert(page);
  if (settle(lock))
    for (const AddressRange range : reservations_)
      (void)CUDA_TRY(context_, cuMemAddressFree, range.begin, range.size());
}

std::optional<Bytes> CudaPages::granularity() {
  Bytes least = 0;
  return CUDA_TRY(context_, cuMemGetAllocationGranularity, &least, &properties_, 0)
             ? std::optional(least)
             : std::nullopt;
}

std::optional<AddressRange> CudaPages::reserve(Bytes size) {
  Address begin = 0;
  if (!CUDA_TRY(context_, cuMemAddressReserve, &begin, size, kPageSize, 0, 0))
    return std::nullopt;
  const Lock lock(mutex_);
  return reservations_.emplace_back(AddressRange::sized(begin, size));
}

/// Enters `frame` at `page`, or leaves nothing there that the caller must deal with.
bool CudaPages::put(Address page, Frame frame, bool is_mapped) {
  frame.is_mapped = is_mapped;
  if (is_mapped && !CUDA_TRY(context_, cuMemMap, page, kPageSize, 0, frame.handle, 0))
    return false;
  if (is_mapped &&
      !CUDA_TRY(context_, cuMemSetAccess, page, kPageSize, rights_.data(), rights_.size())) {
    if (!CUDA_TRY(context_, cuMemUnmap, page, kPageSize)) {
      frames_[page] = {frame.handle, true, true};
      stuck_.insert(page);
    }
    return false;
  }
  frames_[page] = frame;
  return true;
}

/// Lets go of the lock while it waits. True as well if another thread removed the page meanwhile.
bool CudaPages::remove(Lock& lock, Address page) {
  const bool was_stuck = stuck_.contains(page);
  if (frames_.at(page).is_mapped) {
    lock.unlock();
    const bool is_idle = streams_.wait_for(page);
    lock.lock();
    if (was_stuck && !stuck_.contains(page))
      return true;
    if (!is_idle || !CUDA_TRY(context_, cuMemUnmap, page, kPageSize))
      return false;
  }
  const Frame frame = frames_.extract(page).mapped();
  stuck_.erase(page);
  if (frame.is_foreign)
    return true;
  ++released_;
  if (!CUDA_TRY(context_, cuMemRelease, frame.handle))
    stuck_handles_.push_back(frame.handle);
  return true;
}

bool CudaPages::settle(Lock& lock) {
  while (!stuck_.empty())
    if (!remove(lock, *stuck_.begin()))
      return false;
  std::erase_if(stuck_handles_,
                [&](Handle handle) { return CUDA_TRY(context_, cuMemRelease, handle); });
  return stuck_handles_.empty();
}

bool CudaPages::settle() {
  Lock lock(mutex_);
  return settle(lock);
}

bool CudaPages::back(AddressRange range) {
  Lock lock(mutex_);
  if (!settle(lock))
    return false;
  for (Address page = range.begin; page < range.end; page += kPageSize) {
    Handle handle = 0;
    const bool is_made = CUDA_TRY(context_, cuMemCreate, &handle, kPageSize, &properties_, 0);
    if (is_made && put(page, {handle}, !staging_.contains(page))) {
      ++created_;
      continue;
    }
    if (is_made)
      stuck_handles_.push_back(handle);
    for (Address made = range.begin; made < page; made += kPageSize)
      stuck_.insert(made);
    (void)settle(lock);
    return false;
  }
  return true;
}

void CudaPages::release(AddressRange range) {
  Lock lock(mutex_);
  for (Address page = range.begin; page < range.end; page += kPageSize)
    if (frames_.contains(page) && !remove(lock, page))
      stuck_.insert(page);
}

/// The page has both addresses for a moment, so that a failure leaves it at the old one.
bool CudaPages::relocate(Address from, Address to, bool maps) {
  if (is_mapped(from) && !streams_.wait_for(from))
    return false;
  Lock lock(mutex_);
  if (stuck_.contains(to) && !remove(lock, to))
    return false;
  const Frame frame = frames_.at(from);
  if (!put(to, frame, maps))
    return false;
  if (frame.is_mapped && !CUDA_TRY(context_, cuMemUnmap, from, kPageSize)) {
    frames_.at(to).is_foreign = true;
    stuck_.insert(to);
    (void)settle(lock);
    return false;
  }
  frames_.erase(from);
  return true;
}

bool CudaPages::move(Address from, Address to) {
  return relocate(from, to, !staging_.contains(to));
}

bool CudaPages::salvage(Address from, Address to) {
  if (to != 0 && move(from, to))
    return true;
  release(page_at(from));
  return false;
}

bool CudaPages::copy(Address to, AddressRange from) {
  const bool is_queued = CUDA_TRY(context_, cuMemcpyAsync, to, from.begin, from.size(), nullptr);
  streams_.note_unknown_work();
  return streams_.drain() && is_queued;
}

std::uint64_t CudaPages::busy_until(Address page) const {
  return staging_.contains(page) ? 0 : streams_.busy_until(page);
}

bool CudaPages::reach(Address page) {
  const Lock lock(mutex_);
  Frame& frame = frames_.at(page);
  frame.is_mapped =
      frame.is_mapped || CUDA_TRY(context_, cuMemMap, page, kPageSize, 0, frame.handle, 0);
  return frame.is_mapped &&
         CUDA_TRY(context_, cuMemSetAccess, page, kPageSize, rights_.data(), rights_.size());
}

bool CudaPages::map_foreign(Address address, CudaPages& owner, Address page) {
  Lock owner_lock(owner.mutex_);
  const Handle handle = owner.frames_.at(page).handle;
  owner_lock.unlock();
  Lock lock(mutex_);
  return (!stuck_.contains(address) || remove(lock, address)) &&
         put(address, {handle, false, true}, true);
}

bool CudaPages::unmap_foreign(Address address) {
  Lock lock(mutex_);
  return !frames_.contains(address) || remove(lock, address);
}

bool CudaPages::is_mapped(Address page) const {
  const Lock lock(mutex_);
  const auto frame = frames_.find(page);
  return frame != frames_.end() && frame->second.is_mapped && !stuck_.contains(page);
}

bool CudaPages::grant(Context& peer) {
  const Lock lock(mutex_);
  const AccessRights rights{.location = {Location::kDevice, peer.index()}};
  if (std::any_of(rights_.begin(), rights_.end(),
                  [&](const AccessRights& each) { return each.location.id == peer.index(); }))
    return true;
  streams_.add_peer(peer);
  for (const auto& [page, frame] : frames_)
    if (frame.is_mapped && !CUDA_TRY(context_, cuMemSetAccess, page, kPageSize, &rights, 1))
      return false;
  rights_.push_back(rights);
  return true;
}

std::pair<std::uint64_t, std::uint64_t> CudaPages::turnover() const {
  const Lock lock(mutex_);
  return {created_, released_};
}

} // namespace elbowroom::cuda
