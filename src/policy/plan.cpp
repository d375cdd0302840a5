#include "policy/plan.hpp"

#include <algorithm>
#include <queue>

namespace elbowroom {
namespace {

constexpr std::size_t kFutureBlock = SIZE_MAX;

struct Tenant {
  std::uint64_t rank; ///< the highest goes first
  std::uint64_t due;
  Bytes size;
  std::size_t page;

  friend bool operator<(const Tenant& left, const Tenant& right) {
    return left.rank != right.rank ? left.rank < right.rank : left.page > right.page;
  }
};

/// What is in memory and idle, as time goes by.
class Tenancy {
public:
  explicit Tenancy(std::size_t horizon) : leaving_(horizon + 1) {}

  [[nodiscard]] Bytes total() const { return total_; }

  void add(const Tenant& tenant) {
    tenants_.push(tenant);
    total_ += tenant.size;
    leaving(tenant.due) += tenant.size;
  }

  void advance_to(std::uint64_t time) {
    time_ = time;
    total_ -= leaving(time);
  }

  /// `total()` must not be zero.
  Tenant evict() {
    while (tenants_.top().due <= time_)
      tenants_.pop();
    const Tenant tenant = tenants_.top();
    tenants_.pop();
    total_ -= tenant.size;
    leaving(tenant.due) -= tenant.size;
    return tenant;
  }

private:
  Bytes& leaving(std::uint64_t time) { return leaving_[std::min(time, leaving_.size() - 1)]; }

  std::priority_queue<Tenant> tenants_;
  std::vector<Bytes> leaving_;
  Bytes total_ = 0;
  std::uint64_t time_ = 0;
};

/// A spilled page has to be clearly nearer than a resident one to be worth the exchange.
std::uint64_t rank_of(const Outlook::Page& page) {
  return page.resident ? 4 * page.due : 5 * page.due + 1;
}

} // namespace

Plan make_plan(const Outlook& outlook) {
  Tenancy tenancy(outlook.steps.size());
  for (std::size_t index = 0; index < outlook.pages.size(); ++index) {
    const Outlook::Page& page = outlook.pages[index];
    tenancy.add({rank_of(page), page.due, page.size, index});
  }

  Plan plan;
  std::vector<bool> stays(outlook.pages.size(), true);
  auto hold = outlook.holds.begin();
  for (std::uint64_t time = 0; time < outlook.steps.size(); ++time) {
    const Outlook::Step& step = outlook.steps[time];
    tenancy.advance_to(time);
    const Bytes room = outlook.limit - std::min(outlook.limit, step.need);
    while (tenancy.total() > room) {
      Tenant tenant = tenancy.evict();
      if (tenant.page != kFutureBlock) {
        stays[tenant.page] = false;
        if (outlook.pages[tenant.page].resident)
          plan.evictions.push_back({tenant.page, time});
      } else if (tenancy.total() < room) {
        tenant.size = room - tenancy.total();
        tenancy.add(tenant);
      }
    }
    for (std::size_t count = 0; count < step.holds; ++count, ++hold)
      tenancy.add({4 * hold->due, hold->due, hold->size, kFutureBlock});
  }

  for (std::size_t index = 0; index < outlook.pages.size(); ++index)
    if (stays[index] && !outlook.pages[index].resident)
      plan.restores.push_back({index, outlook.pages[index].due});
  std::stable_sort(plan.restores.begin(), plan.restores.end(),
                   [](Move left, Move right) { return left.deadline < right.deadline; });
  return plan;
}

} // namespace elbowroom
