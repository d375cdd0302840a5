#pragma once

#include "host/securer.hpp"

namespace elbowroom {

/// Makes blocks that a library uses through their addresses, declaring nothing. They are locked in
/// place while `Securer` allows, and past that lie on shared pages.
class Arrays {
public:
  Arrays(Arena& arena, DiskTier* tier, Securer& securer, FaultWatch& faults)
      : arena_(arena), ledger_(arena.ledger()), allocator_(arena.allocator()), tier_(tier),
        securer_(securer), faults_(faults) {}

  /// It may be larger than the budget, and begins `lead` bytes into its block, which
  /// `Arena::free_block` takes. Throws `OutOfMemory`.
  [[nodiscard]] Address allocate(ThreadState& thread, Bytes size, Bytes lead, bool is_zeroed);

private:
  /// It takes no room. Null if the tier cannot hold it. With `zeroed`, the pages that it has to
  /// itself are.
  [[nodiscard]] Block* allocate_shared(Bytes size, bool zeroed);

  Arena& arena_;
  Ledger& ledger_;
  Allocator& allocator_;
  DiskTier* tier_;
  Securer& securer_;
  FaultWatch& faults_;
};

} // namespace elbowroom
