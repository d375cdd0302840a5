#pragma once

#include "residency/collection_pacer.hpp"

#include <functional>
#include <string>

namespace elbowroom {

/// What an arena asks of the language that the program is written in. It asks only between
/// operators, and never with a lock held: kernels hold locks of their own while they allocate.
class HostLanguage {
public:
  virtual ~HostLanguage() = default;

  /// False if this thread cannot run the collector.
  virtual bool collect(Collection /*kind*/) { return false; }

  /// Runs `wait` while the program's other threads run.
  virtual void let_others_run(const std::function<void()>& wait) { wait(); }

  /// The line of the user's own code that this thread is at, as `train.py:41`, or nothing.
  virtual std::string call_site() { return {}; }
};

} // namespace elbowroom
