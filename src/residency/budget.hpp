#pragma once

#include "elbowroom/detail/address.hpp"

#include <functional>
#include <optional>

namespace elbowroom {

inline constexpr Bytes kLeastBudget = 8 * kMiB;

/// Throws `std::invalid_argument` unless an arena can work within `budget`.
void check_budget(std::optional<Bytes> budget);

/// The budget for an arena that holds `held`, on a machine that has `available` besides.
Bytes machine_budget(Bytes held, Bytes available);

/// A fixed limit, or one that follows what the machine can give.
class Budget {
public:
  /// What the machine has to spare besides `held`.
  using Available = std::function<Bytes(Bytes held)>;

  Budget(std::optional<Bytes> fixed, Available available)
      : fixed_(fixed), available_(std::move(available)) {}

  [[nodiscard]] std::optional<Bytes> fixed() const { return fixed_; }
  void set(std::optional<Bytes> fixed) { fixed_ = fixed; }

  /// Asks the machine, which takes some 50 µs.
  [[nodiscard]] Bytes read(Bytes held) {
    growth_ = 0;
    return fixed_ ? *fixed_ : machine_budget(held, available_(held));
  }

  /// Notes pages about to be taken from the system, and says whether it is time to `read` again.
  [[nodiscard]] bool note_growth(Bytes size) { return !fixed_ && (growth_ += size) >= 64 * kMiB; }

private:
  std::optional<Bytes> fixed_;
  Available available_;
  Bytes growth_ = 0;
};

} // namespace elbowroom
