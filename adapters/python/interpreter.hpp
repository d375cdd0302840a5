#pragma once

#include "residency/host_language.hpp"

#include <atomic>

namespace elbowroom {

/// CPython, as an arena's host language.
class Interpreter final : public HostLanguage {
public:
  bool collect(Collection kind) override;
  void let_others_run(const std::function<void()>& wait) override;
  std::string call_site() override;

  /// Makes no more calls into Python, which is about to shut down.
  void detach() { is_attached_ = false; }

private:
  [[nodiscard]] bool can_call() const;

  std::atomic<bool> is_attached_ = true;
};

} // namespace elbowroom
