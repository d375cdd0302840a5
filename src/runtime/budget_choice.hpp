#pragma once

#include "elbowroom/detail/address.hpp"

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace elbowroom {

/// Budgets as the user wrote them, since a percentage of a GPU has to wait for the GPU. The least
/// of those that apply to a device holds.
class BudgetChoice {
public:
  /// Sizes by `cpu`, `cuda` or `cuda:1`. One with an empty name is for the device that the program
  /// computes on: the host until it has used a GPU, and then each GPU.
  using Sizes = std::map<std::string, std::string>;

  BudgetChoice() = default;

  /// Throws `std::invalid_argument` on a size that is malformed or too small.
  explicit BudgetChoice(std::vector<Sizes> budgets);

  [[nodiscard]] std::optional<Bytes> for_host(bool uses_gpu) const;
  [[nodiscard]] std::optional<Bytes> for_gpu(int index, Bytes total) const;

private:
  /// In each budget the first of `names` that it has applies.
  [[nodiscard]] std::optional<Bytes> least(const std::vector<std::string>& names,
                                           Bytes total) const;

  std::vector<Sizes> budgets_;
};

inline std::string gpu_name(int index) {
  return "cuda:" + std::to_string(index);
}

} // namespace elbowroom
