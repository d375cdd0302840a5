#pragma once

#include "base/mutex.hpp"
#include "heap/size_classes.hpp"

#include <functional>
#include <map>
#include <set>
#include <vector>

namespace elbowroom {

/// Packs small arrays, by size class, into slabs that are arrays of the arena's themselves. No
/// bookkeeping lives in a slab, so freeing touches no spilled page. Thread-safe.
class SmallArrays {
public:
  using MakeSlab = std::function<Address(Bytes size)>;

  /// Aligned as a slab is. Throws what `make_slab` does, which is called with no lock held.
  [[nodiscard]] Address allocate(Bytes size, const MakeSlab& make_slab);

  /// Returns a slab that is now the caller's to free, or zero.
  [[nodiscard]] Address free(Address array);

  /// At least what was asked for.
  [[nodiscard]] Bytes size_of(Address array);

  /// To be held across a fork.
  Mutex& mutex() { return mutex_; }

private:
  struct Slab {
    std::size_t size_class;
    std::vector<std::uint16_t> free_indices;
  };

  Mutex mutex_{Rank::kRuntime};
  std::map<Address, Slab, std::greater<>> slabs_; ///< so that `lower_bound` finds an array's
  /// Lowest first, which packs arrays into few pages.
  std::array<std::set<Address>, kSizeClassCount> with_room_;
};

} // namespace elbowroom
