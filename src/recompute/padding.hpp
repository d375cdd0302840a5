#pragma once

#include "core/allocator.hpp"

namespace elbowroom {

/// Chooses the blocks that are padded to whole pages, and so are fit to be dropped.
class Padding {
public:
  Padding(Ledger& ledger, const Allocator& allocator) : ledger_(ledger), allocator_(allocator) {}

  /// Needs the lock held.
  [[nodiscard]] bool gets_whole_pages(const ThreadState& thread, Bytes size);

  /// An operator is recorded if it has a result of this size.
  [[nodiscard]] Bytes smallest_recorded() const;

private:
  [[nodiscard]] Bytes stranded_padding();

  Ledger& ledger_;
  const Allocator& allocator_;
  Bytes stranded_padding_ = 0;
  std::uint64_t next_padding_count_ = 0; ///< a tick
};

} // namespace elbowroom
