#pragma once

#include "core/accounts.hpp"

namespace elbowroom::analysis {

/// A storage that the host language was seen to hold.
struct Held {
  AddressRange storage;
  trace::Holding holding;
  std::string name;
  /// What else must let go before it is freed, such as a notebook's record of its outputs.
  std::string also;
  Bytes visible; ///< how much of it the holding tensors can see
  trace::Role role;
};

/// Who holds memory at one moment. Each byte is in one entry of each list.
struct Inventory {
  struct Holder {
    std::string name; ///< empty if none was found
    std::string also;
    trace::Role role;
    Bytes bytes = 0;
    Bytes visible = 0;
    std::uint64_t tensors = 0;
    const SourceLine* line = nullptr; ///< the one that made most of it
  };

  struct Line {
    const SourceLine* line; ///< null for small tensors, and those that others allocated
    Bytes bytes = 0;
    std::uint64_t tensors = 0;
  };

  Bytes total = 0;
  /// Largest first. There are no holders if they could not be looked for.
  std::vector<Holder> holders;
  std::vector<Line> lines;
  std::vector<Suspect> suspects;

  /// A few lines for the end of an out-of-memory error. May be empty.
  [[nodiscard]] std::string post_mortem() const;
};

[[nodiscard]] Inventory take_inventory(const std::vector<LiveBlock>& blocks,
                                       const std::optional<std::vector<Held>>& held,
                                       std::vector<Suspect> suspects);

/// How much of `blocks` has no holder.
[[nodiscard]] Bytes unexplained(const std::vector<LiveBlock>& blocks,
                                const std::vector<Held>& held);

/// Such as "train.py:22 seems to leak: ...".
[[nodiscard]] std::string describe(const Suspect& suspect);

} // namespace elbowroom::analysis
