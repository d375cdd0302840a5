#pragma once

#include "core/arena.hpp"

namespace elbowroom {

/// The host memory that one thread's native code may be giving to system calls just now, without
/// its address having left for good.
class Loans {
public:
  explicit Loans(Arena& arena) : arena_(arena) {}

  /// Whether the thread is inside `run`.
  [[nodiscard]] bool is_open() const { return depth_ != 0; }

  /// Runs `code` with `buffers` lent to it. Throws `OutOfMemory`, or whatever that throws.
  void run(std::span<const AddressRange> buffers, const std::function<void()>& code);

  /// Inside `run`: lends more, until it ends. Throws `OutOfMemory`.
  void add(AddressRange buffer);

  /// A block that is made outside any operator is about to be filled, as from a file. It is lent
  /// until the thread next allocates or runs an operator. Throws `OutOfMemory`.
  void lend_newest(AddressRange block);
  void take_back_newest() {
    if (newest_.serial != 0) [[unlikely]]
      arena_.cast_off(std::array{std::exchange(newest_, {})});
  }

private:
  Arena& arena_;
  int depth_ = 0;
  std::vector<Arena::Mooring> moorings_;
  Arena::Mooring newest_;
};

} // namespace elbowroom
