#pragma once

#include <array>
#include <string>
#include <string_view>

namespace elbowroom {

/// Kernel features that make things faster. Each has a slower, equally safe way without it.
struct HostFeatures {
  bool huge_pages = true;
  bool page_moves = true;
  bool pageout = true;
  bool pagemap = true;
  /// Depends on the file system, so the spill file has the last word.
  bool direct_io = true;
  /// Whether `MAP_NORESERVE` is honoured. If not, a private mapping of a file is charged in full.
  bool overcommit = true;

  /// Tries each feature for real: old kernels and gVisor accept some calls and ignore them.
  /// `/proc` and `/sys` are read under `root`.
  static HostFeatures probe(const std::string& root = "");

  /// Turns off the features in a comma-separated list. Throws `std::invalid_argument` on a name
  /// that is not one.
  [[nodiscard]] HostFeatures without(std::string_view names) const;
};

struct HostFeature {
  std::string_view name;
  bool HostFeatures::*in_use;
  std::string_view fallback;
};

inline constexpr std::array kHostFeatures{
    HostFeature{"huge_pages", &HostFeatures::huge_pages,
                "ordinary pages, which cost more to fault in and to spill"},
    HostFeature{"page_moves", &HostFeatures::page_moves,
                "pages are released and faulted in again instead of being moved"},
    HostFeature{"pageout", &HostFeatures::pageout,
                "spilled pages that were read undeclared are mapped afresh to drop them"},
    HostFeature{"pagemap", &HostFeatures::pagemap,
                "spilled pages are mapped shared, and the kernel keeps track of writes to them"},
    HostFeature{"direct_io", &HostFeatures::direct_io,
                "spills pass through the page cache, and are flushed and dropped from it at once"},
    HostFeature{"overcommit", &HostFeatures::overcommit,
                "spilled pages are mapped shared, so that they are not charged as memory"},
};

} // namespace elbowroom
