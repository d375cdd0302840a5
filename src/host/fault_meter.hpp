#pragma once

#include "core/ledger.hpp"

namespace elbowroom {

/// Estimates the time that the program spends in page faults on spilled memory, and tells the user,
/// once, if that is most of its time.
///
/// The kernel keeps no such figure. So in each stretch in which spilled pages were faulted in, the
/// process's system time counts, and its idle time too if it had to wait for the disk.
class FaultMeter {
public:
  using Duration = std::chrono::nanoseconds;

  struct Settings {
    std::function<void(const std::string&)> notify;
    /// See `HostLanguage::main_line`.
    std::function<const SourceLine*()> main_line;
  };

  /// Each is a total so far.
  struct Reading {
    Duration time{};
    Duration user{};
    Duration system{};   ///< less that of the threads which undo the faults
    Duration declared{}; ///< stalls that are counted already
    std::uint64_t major_faults = 0;
    Bytes faulted_in = 0;
  };

  explicit FaultMeter(Settings settings) : settings_(std::move(settings)) {}

  /// These need the lock held.
  [[nodiscard]] static Reading read(const Ledger& ledger);
  void note(const Reading& now, Ledger& ledger);

private:
  /// Since the program last spent less than half of its working time in faults. That is less than
  /// the time that has passed if it sleeps, or has to share the processor.
  struct Spell {
    Duration passed{};
    Duration working{};
    Duration faulting{};
  };

  void watch_for_thrashing(const Ledger& ledger);

  Settings settings_;
  std::optional<Reading> last_;
  Spell spell_;
  bool has_told_ = false;
};

} // namespace elbowroom
