#pragma once

#include "core/pager.hpp"

namespace elbowroom {

/// The time that a thread spends in the arena, away from the program's own code.
class Visit {
public:
  Visit(Ledger& ledger, Pager& pager) : lock(ledger.mutex), pager_(pager) { pager_.enter(); }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() { pager_.leave(lock); }

  Lock lock;

private:
  Pager& pager_;
};

} // namespace elbowroom
