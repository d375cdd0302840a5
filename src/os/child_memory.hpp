#pragma once

#include "elbowroom/detail/address.hpp"

#include <set>
#include <string>

namespace elbowroom {

/// Measures what this process's descendants add to the job: their private pages, and the shared
/// memory that they or this process have open.
class ChildMemory {
public:
  struct Reading {
    std::uint32_t count = 0;
    Bytes size = 0;
  };

  /// A child counts from the second reading that finds it: before `exec`, it may be all of us.
  [[nodiscard]] Reading read();

private:
  std::set<std::string> known_;
};

} // namespace elbowroom
