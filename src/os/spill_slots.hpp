#pragma once

#include "os/posix.hpp"

#include <map>
#include <set>
#include <vector>

namespace elbowroom {

/// A page's place in a spill tier.
using Slot = std::uint32_t;
inline constexpr Slot kNoSlot = 0;

/// Which page-sized parts of the spill file are free. Not thread-safe.
///
/// Rewriting a slot changes the bytes of every mapping of it. So one that a forked child
/// inherited, or that memory no longer ours is mapped from, waits until that mapping has gone.
class SpillSlots {
public:
  SpillSlots(const Descriptor& file, Bytes limit) : file_(file), limit_(limit) {}

  static Bytes offset_of(Slot slot) { return (slot - 1) * kPageSize; }
  [[nodiscard]] Bytes file_size() const { return claimed_after_fork_.size() * kPageSize; }

  /// The most that the file may hold now, and what to say when it does.
  struct Ceiling {
    Bytes size;
    std::string cause;
  };
  [[nodiscard]] Ceiling ceiling() const;

  /// The slot after `neighbour` if it is free, so that both go in one write and one mapping.
  /// Returns `kNoSlot`, and sets `trouble`, when the file cannot grow.
  [[nodiscard]] Slot claim(Slot neighbour, std::string& trouble);
  void discard(Slot slot);
  [[nodiscard]] bool is_private(Slot slot) const { return claimed_after_fork_[slot - 1] == forks_; }
  void abandon(Slot slot) { abandoned_.insert(slot); }

  void before_fork();
  void after_fork();

private:
  /// The forks, first and past the last, during which a slot was in use.
  using Forks = std::pair<std::uint32_t, std::uint32_t>;

  [[nodiscard]] bool grow(std::string& trouble);
  [[nodiscard]] bool has_descendants(Forks forks) const;
  void reclaim_inherited();
  void reclaim_abandoned();

  const Descriptor& file_;
  Bytes limit_;
  std::set<Slot> free_;
  std::vector<std::uint32_t> claimed_after_fork_;
  std::map<Forks, std::vector<Slot>> inherited_;
  std::set<Slot> abandoned_;
  std::uint32_t forks_ = 0;
  std::set<std::uint32_t> untracked_forks_;
  void* fork_token_ = nullptr;
};

} // namespace elbowroom
