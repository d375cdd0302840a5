#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <unordered_map>

namespace elbowroom {

/// How long operators take where work is queued. Timing one means waiting before and after it, so
/// each kind and size is timed twice, and the first time may include loading its kernel.
class QueuedTimes {
public:
  /// Nothing if it has yet to be timed enough.
  [[nodiscard]] std::optional<double> find(std::uint64_t call) const {
    const auto found = times_.find(call);
    return found != times_.end() && found->second.is_settled ? std::optional(found->second.seconds)
                                                             : std::nullopt;
  }

  void note(std::uint64_t call, double seconds) {
    if (times_.size() == kMost)
      times_.clear();
    const auto [entry, is_new] = times_.try_emplace(call, Time{seconds, false});
    entry->second = {std::min(seconds, entry->second.seconds), !is_new};
  }

private:
  static constexpr std::size_t kMost = 1U << 14U;

  struct Time {
    double seconds;
    bool is_settled;
  };
  std::unordered_map<std::uint64_t, Time> times_;
};

} // namespace elbowroom
