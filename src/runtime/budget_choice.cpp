#include "runtime/budget_choice.hpp"

#include "base/sizes.hpp"
#include "core/budget.hpp"
#include "os/machine_memory.hpp"

#include <algorithm>

namespace elbowroom {

BudgetChoice::BudgetChoice(std::vector<Sizes> budgets) : budgets_(std::move(budgets)) {
  for (const Sizes& budget : budgets_)
    for (const auto& [name, size] : budget)
      check_budget(parse_size(size, MachineMemory::read().total));
}

std::optional<Bytes> BudgetChoice::least(const std::vector<std::string>& names, Bytes total) const {
  std::optional<Bytes> least;
  for (const Sizes& budget : budgets_) {
    const auto name = std::find_if(names.begin(), names.end(),
                                   [&](const std::string& each) { return budget.contains(each); });
    if (name != names.end())
      least = std::min(least.value_or(SIZE_MAX),
                       std::max(parse_size(budget.at(*name), total), kLeastBudget));
  }
  return least;
}

std::optional<Bytes> BudgetChoice::for_host(bool uses_gpu) const {
  return budgets_.empty() ? std::nullopt
                          : least({"cpu", uses_gpu ? "cpu" : ""}, MachineMemory::read().total);
}

std::optional<Bytes> BudgetChoice::for_gpu(int index, Bytes total) const {
  return least({gpu_name(index), "cuda", ""}, total);
}

} // namespace elbowroom
