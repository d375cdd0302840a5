#pragma once

#include "residency/pager.hpp"

#include <unordered_map>

namespace elbowroom {

/// Finds what unannounced accesses have brought back of spilled pages, counts it, and gives it
/// back to the system.
class StrayWatcher {
public:
  StrayWatcher(Ledger& ledger, Pager& pager) : ledger_(ledger), pager_(pager) {}
  StrayWatcher(const StrayWatcher&) = delete;
  StrayWatcher& operator=(const StrayWatcher&) = delete;

  /// Takes the ledger's lock itself.
  ~StrayWatcher();

  /// Starts its thread, once. Needs the lock held.
  void start();

private:
  struct Sighting {
    Bytes written;
    int sweeps;
  };

  void watch();
  [[nodiscard]] bool sweep(Lock& lock);
  [[nodiscard]] bool has_settled(AddressRange page, Strays strays,
                                 const std::unordered_map<Address, Sighting>& before);

  Ledger& ledger_;
  Pager& pager_;
  std::thread thread_;
  std::condition_variable wake_;
  std::unordered_map<Address, Sighting> sightings_;
  bool started_ = false;
  bool stopping_ = false;
};

} // namespace elbowroom
