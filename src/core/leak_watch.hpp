#pragma once

#include "core/host_language.hpp"
#include "policy/live_count.hpp"

#include <optional>
#include <unordered_map>
#include <vector>

namespace elbowroom {

/// A line whose blocks pile up unread.
struct Suspect {
  const SourceLine* line;
  Bytes bytes;
  std::uint64_t passes;
};

/// Knows which line made each large block, and which lines seem to leak, in every run.
///
/// It has no hindsight: a block counts against its line until it is read again. A trace gives the
/// exact answer. Not thread-safe.
class LeakWatch {
public:
  struct Site {
    std::uint64_t key;
    const SourceLine* line;
    bool is_bulk;
    std::uint64_t passes = 0;
    std::uint64_t blocks = 0;
    LiveCount live_count{};
    std::uint64_t next_alert = kPassesInLeak + 1;
  };

  /// What a block carries.
  struct Tag {
    Site* site = nullptr;
    std::uint64_t pass = 0; ///< zero once it has left its site's pile
  };

  [[nodiscard]] Tag note_birth(const Origin& origin, Bytes size);
  static void note_use(Tag& tag, Bytes size);

  /// The block is no leak, or its uses cannot be seen.
  static void excuse(Tag& tag, Bytes size);

  /// `were_uses_seen` is false if operators have not been declaring their operands.
  void note_death(const Tag& tag, Bytes size, bool were_uses_seen);

  /// True when the site has nearly enough live blocks to be a leak, and each time that they double.
  [[nodiscard]] static bool take_alert(Site& site);

  /// Largest first, by the most that each has held at once.
  [[nodiscard]] std::vector<Suspect> suspects(Bytes peak_live) const;

  /// Whether the site is piling up now, and there has been no warning yet.
  [[nodiscard]] bool needs_warning(const Site& site) const;

  /// Says how many more passes of `site` fit in `room`, unless its line holds too little to be the
  /// cause.
  [[nodiscard]] std::optional<std::string> warn(const Site& site, Bytes peak_live, Bytes room);

private:
  std::unordered_map<std::uint64_t, Site> sites_; ///< those with live blocks, and the suspects
  std::uint64_t births_ = 0;
  std::uint64_t next_look_ = 0;
};

} // namespace elbowroom
