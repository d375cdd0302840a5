#pragma once

#include "os/posix.hpp"

namespace elbowroom {

/// This user's other processes whose budgets follow the machine.
///
/// Each holds a lock on one empty file. Its place is the process's number, and its length says how
/// much that process has taken. So nothing is written, and a process that dies leaves nothing.
class Neighbours {
public:
  struct Reading {
    std::size_t count = 0;
    Bytes untouched = 0; ///< what they have taken, and the kernel does not count yet
  };

  /// One for each process: closing a file ends all of a process's locks on it. If `path` cannot be
  /// used, there are no neighbours.
  explicit Neighbours(const std::string& path);

  /// Says how much this process holds or is about to take. Nothing withdraws it.
  void claim(std::optional<Bytes> size);

  [[nodiscard]] Reading read() const;

private:
  Descriptor file_;
  /// Set if it has a limit, which a process in another does not draw on.
  std::optional<std::string> cgroup_;
};

} // namespace elbowroom
