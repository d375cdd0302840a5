#include "cuda/pinned_tier.hpp"

namespace elbowroom {

PinnedTier::PinnedTier(cuda::Context& context, cuda::Streams& streams, cuda::CudaPages& pages,
                       Settings settings)
    : context_(context), streams_(streams), pages_(pages),
      pool_(context, streams, settings.is_mappable, std::move(settings.allowance)),
      copier_(context, streams), is_mappable_(settings.is_mappable) {
  if (settings.file)
    file_.emplace(*settings.file, settings.direct_io);
}

PinnedTier::~PinnedTier() {
  for (const Place& place : places_)
    if (place.pinned != 0)
      pool_.give_back(place.pinned);
  if (staging_ != nullptr)
    (void)CUDA_TRY(context_, cuMemFreeHost, staging_);
}

bool PinnedTier::fail(std::string trouble) {
  const std::lock_guard lock(mutex_);
  trouble_ = std::move(trouble);
  return false;
}

Slot PinnedTier::claim() {
  std::unique_lock lock(mutex_);
  const std::string why_not_unmap = why_not_unmap_;
  lock.unlock();

  std::string trouble = "the driver has no host-located pages";
  Place place{};
  if (is_mappable_ || why_not_unmap.empty())
    place.pinned = pool_.take(trouble).value_or(0);
  if (place.pinned == 0 && file_ && why_not_unmap.empty()) {
    place.in_file = file_->is_open() ? file_->claim(kNoSlot) : kNoSlot;
    trouble = file_->trouble();
  } else if (!why_not_unmap.empty() && (file_ || !is_mappable_)) {
    trouble += ", and nothing may be left unmapped, since " + why_not_unmap;
  }
  if (place.pinned == 0 && place.in_file == kNoSlot) {
    fail(trouble);
    return kNoSlot;
  }

  lock.lock();
  if (free_slots_.empty()) {
    places_.emplace_back();
    free_slots_.push_back(static_cast<Slot>(places_.size()));
  }
  const Slot slot = free_slots_.back();
  free_slots_.pop_back();
  places_[slot - 1] = place;
  return slot;
}

PinnedTier::Place PinnedTier::place_of(Slot slot) const {
  const std::lock_guard lock(mutex_);
  return places_[slot - 1];
}

void PinnedTier::discard(Slot slot) {
  std::unique_lock lock(mutex_);
  const Place place = std::exchange(places_[slot - 1], {});
  free_slots_.push_back(slot);
  lock.unlock();
  if (place.pinned != 0)
    pool_.give_back(place.pinned);
  else
    file_->discard(place.in_file);
}

bool PinnedTier::copy_through_file(Transfer& page, Address on_gpu, Slot slot, bool is_out) {
  const std::lock_guard lock(staging_mutex_);
  if (staging_ == nullptr && !CUDA_TRY(context_, cuMemHostAlloc, &staging_, kPageSize, 0))
    return fail(context_.trouble());
  const Address staging = address_of(staging_);
  const SpillFile::Piece piece{SpillSlots::offset_of(slot),
                               AddressRange::sized(staging, kPageSize)};
  if (is_out && !copier_.copy({staging, on_gpu}))
    return fail(context_.trouble());
  if (!file_->is_open() || !(is_out ? file_->write({&piece, 1}) : file_->read({&piece, 1})))
    return fail(file_->trouble());
  if (is_out) {
    page.copy = {page.copy.slot, true, fingerprint(piece.memory)};
    return true;
  }
  const SpillFile::Verdict verdict = file_->verify(piece, page.copy.fingerprint);
  page.is_damaged = verdict == SpillFile::Verdict::kDamaged;
  if (verdict != SpillFile::Verdict::kRight)
    return fail(file_->trouble());
  return copier_.copy({on_gpu, staging}) || fail(context_.trouble());
}

bool PinnedTier::copy(std::span<Transfer* const> pages, bool is_out) {
  std::vector<cuda::Copier::Copy> copies;
  for (Transfer* const page : pages) {
    // Coming in, too: a kernel may be writing to the page where it stands in.
    if (!streams_.wait_for(page->range.begin) || (!is_out && !pages_.reach(page->frame)))
      return fail(context_.trouble());
    const Place place = place_of(page->copy.slot);
    if (place.is_lost)
      return fail("the driver could neither copy a page nor put it back");
    const Address on_gpu = is_out && !page->is_contested ? page->range.begin : page->frame;
    if (place.pinned != 0)
      copies.push_back({is_out ? place.pinned : on_gpu, is_out ? on_gpu : place.pinned});
    else if (!copy_through_file(*page, on_gpu, place.in_file, is_out))
      return false;
  }
  return copier_.copy(copies) || fail(context_.trouble());
}

/// True as well if the slot is not one that can stand in.
bool PinnedTier::map_copy(Address page, Slot slot) {
  const Place place = place_of(slot);
  return place.pinned == 0 || place.is_lost || !is_mappable_ ||
         pages_.map_foreign(page, *pool_.mappable(), place.pinned);
}

/// If the driver maps neither the copy nor the original again, the copy alone has to do.
bool PinnedTier::swap_out(Transfer& page) {
  if (!page.is_contested && !pages_.move(page.range.begin, page.frame))
    return fail(context_.trouble());
  if (map_copy(page.range.begin, page.copy.slot))
    return true;
  fail(context_.trouble());
  return !pages_.move(page.frame, page.range.begin);
}

bool PinnedTier::swap_in(Transfer& page) {
  if (!pages_.unmap_foreign(page.range.begin))
    return fail(context_.trouble());
  if (pages_.move(page.frame, page.range.begin))
    return true;
  fail(context_.trouble());
  (void)map_copy(page.range.begin, page.copy.slot);
  return false;
}

bool PinnedTier::withdraw(const Transfer& page, bool is_out) {
  return !page.is_contested ||
         (is_out ? pages_.move_within_reach(page.range.begin, page.frame)
                 : pages_.unmap_foreign(page.range.begin)) ||
         fail(context_.trouble());
}

/// After a copy out has failed. If this fails too the GPU is as good as dead, and the page counts
/// as spilled so that no operator is ever given it.
bool PinnedTier::put_back(const Transfer& page) {
  if (!page.is_contested || pages_.move(page.frame, page.range.begin))
    return true;
  const std::lock_guard lock(mutex_);
  places_[page.copy.slot - 1].is_lost = true;
  return false;
}

void PinnedTier::evict(std::span<Transfer> run) {
  std::vector<Transfer*> pages;
  for (Transfer& page : run) {
    if (page.frame == 0 || (page.copy.slot = claim()) == kNoSlot)
      continue;
    if (withdraw(page, true))
      pages.push_back(&page);
    else
      discard(std::exchange(page.copy, {}).slot);
  }
  const bool is_copied = copy(pages, true);
  for (Transfer* page : pages) {
    page->done = page->frame_is_backed = is_copied ? swap_out(*page) : !put_back(*page);
    if (page->done)
      page->traffic = kPageSize;
    else
      discard(std::exchange(page->copy, {}).slot);
  }
}

void PinnedTier::restore(std::span<Transfer> run) {
  std::vector<Transfer*> pages;
  for (Transfer& page : run)
    if (withdraw(page, false))
      pages.push_back(&page);
  const bool is_copied = copy(pages, false);
  for (Transfer* page : pages) {
    page->done = is_copied && swap_in(*page);
    if (page->done) {
      page->traffic = kPageSize;
      discard(std::exchange(page->copy, {}).slot);
    } else if (!is_copied && page->is_contested) {
      (void)map_copy(page->range.begin, page->copy.slot);
    }
  }
}

bool PinnedTier::may_unmap() const {
  return file_ || !is_mappable_;
}

void PinnedTier::stop_unmapping(const std::string& cause) {
  const std::lock_guard lock(mutex_);
  why_not_unmap_ = cause;
}

std::string PinnedTier::location() const {
  return "pinned host memory" + (file_ ? ", and then to " + file_->folder() : "");
}

std::string PinnedTier::trouble() const {
  const std::lock_guard lock(mutex_);
  return trouble_;
}

} // namespace elbowroom
