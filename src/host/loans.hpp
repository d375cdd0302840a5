#pragma once

#include "host/host_device.hpp"

namespace elbowroom {

/// The host memory that one thread's native code may be giving to system calls just now, without
/// its address having left for good.
class Loans {
public:
  explicit Loans(HostDevice& host) : pointers_(host.arena().pointers()), securer_(host.securer()) {}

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
      pointers_.end_loans(std::array{std::exchange(newest_, {})});
  }

private:
  Pointers& pointers_;
  Securer& securer_;
  int depth_ = 0;
  std::vector<Pointers::Loan> loans_;
  Pointers::Loan newest_;
};

} // namespace elbowroom
