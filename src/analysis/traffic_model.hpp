#pragma once

#include "elbowroom/detail/address.hpp"

#include <vector>

namespace elbowroom::analysis {

/// Says how much a sequence of accesses would spill under a budget, if what is needed last is
/// always evicted first. The planner comes close to that once it has seen a step.
class TrafficModel {
public:
  enum class Act : std::uint8_t { kMake, kRead, kWrite, kFree };

  struct Traffic {
    Bytes written = 0;
    Bytes read = 0;
  };

  /// Returns the block's number.
  std::uint32_t make(Bytes size);
  void add(std::uint32_t block, Act act);

  [[nodiscard]] std::size_t accesses() const { return accesses_.size(); }
  [[nodiscard]] Traffic run(Bytes budget) const;

private:
  static constexpr std::uint32_t kNever = UINT32_MAX;

  struct Access {
    std::uint32_t block;
    std::uint32_t next; ///< the same block's. A free counts: nothing is written just before it
    Act act;
  };

  std::vector<Bytes> sizes_;
  std::vector<std::uint32_t> latest_; ///< by block
  std::vector<Access> accesses_;
};

} // namespace elbowroom::analysis
