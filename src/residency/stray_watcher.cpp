#include "residency/stray_watcher.hpp"

#include "residency/background_thread.hpp"

namespace elbowroom {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kPeriod = 10ms;

/// Other files cause major faults too. Sweeps that find nothing take one part in this many.
constexpr int kFruitlessShare = 10;

} // namespace

StrayWatcher::~StrayWatcher() {
  {
    const Lock lock(ledger_.mutex);
    stopping_ = true;
    wake_.notify_all();
  }
  if (thread_.joinable())
    thread_.join();
}

void StrayWatcher::start() {
  if (!std::exchange(started_, true))
    thread_ = start_background_thread("elbowroom-watch", [this] { watch(); });
}

void StrayWatcher::watch() {
  Lock lock(ledger_.mutex);
  Clock::duration pause = kPeriod;
  bool found = false;
  while (!wake_.wait_for(lock, pause, [&] { return stopping_; })) {
    pause = kPeriod;
    if (ledger_.totals.on_disk == 0)
      continue;
    lock.unlock();
    const bool suspect = pager_.mover().tier()->may_have_strays();
    lock.lock();
    if (!suspect && !found)
      continue;
    const auto start = Clock::now();
    found = sweep(lock);
    if (!found)
      pause = std::max(pause, (Clock::now() - start) * kFruitlessShare);
  }
}

bool StrayWatcher::sweep(Lock& lock) {
  std::vector<std::pair<AddressRange, Strays>> pages;
  ledger_.table.for_all([&](const Page& page, const Block& /*block*/) {
    if (page.is(PageState::kSpilled) && (pages.empty() || pages.back().first != page.range))
      pages.emplace_back(page.range, Strays{});
  });
  lock.unlock();
  for (auto& [range, strays] : pages)
    strays = pager_.mover().tier()->find_strays(range);
  lock.lock();

  const auto before = std::exchange(sightings_, {});
  Bytes total = 0;
  for (const auto& [range, strays] : pages) {
    const Block* block =
        strays.read + strays.written > 0 ? ledger_.table.find_managed(range) : nullptr;
    if (block == nullptr)
      continue;
    Page* page = nullptr;
    ledger_.table.for_pages(*block, range, [&](Page& each) { page = &each; });
    if (!page->is(PageState::kSpilled) || page->is_claimed())
      continue;
    total += strays.read + strays.written;
    if (!pager_.is_paused() && has_settled(range, strays, before))
      pager_.mover().drop_strays(lock, *page);
  }
  ledger_.totals.peak_strays = std::max(ledger_.totals.peak_strays, total);
  return total > 0;
}

/// Saving what was written protects the page, which would cut short a `read` that is filling it.
/// So wait for one sweep if it is full, and for three with no change if it is not.
bool StrayWatcher::has_settled(AddressRange page, Strays strays,
                               const std::unordered_map<Address, Sighting>& before) {
  const auto seen = before.find(page.begin);
  const bool unchanged = seen != before.end() && seen->second.written == strays.written;
  const int sweeps = unchanged ? seen->second.sweeps + 1 : 0;
  if (strays.written == 0 || sweeps >= (strays.written == page.size() ? 1 : 3))
    return true;
  sightings_[page.begin] = {strays.written, sweeps};
  return false;
}

} // namespace elbowroom
