#pragma once

#include "pages/host_pages.hpp"
#include "residency/arena.hpp"

#include <memory>

namespace elbowroom {

/// What a user chooses.
struct Options {
  std::optional<Bytes> budget{};
  bool spill = true;
  std::optional<std::string> spill_dir{};
  std::optional<Bytes> spill_limit{};
  std::optional<Bytes> spill_rate{};
};

/// What this machine has, less what `ELBOWROOM_DISABLE` names.
HostFeatures features_in_use();

/// An arena on host memory that spills to disk. Throws `std::invalid_argument` on bad options.
class HostArena {
public:
  HostArena(const Options& options, HostLanguage& language);

  Arena& operator*() { return arena_; }
  Arena* operator->() { return &arena_; }

private:
  HostFeatures features_;
  HostPages pages_;
  std::string why_no_spill_;
  std::unique_ptr<SpillTier> tier_;
  Arena arena_;
};

} // namespace elbowroom
