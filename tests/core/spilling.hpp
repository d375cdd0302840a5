// A whole arena on real memory and a real file.

#pragma once

#include "host/host_device.hpp"
#include "os/spill_folder.hpp"
#include "support.hpp"

namespace elbowroom {

class Spilling {
public:
  using Ranges = TestOperation::Ranges;
  static constexpr Bytes kBudget = 48 * kMiB;

  explicit Spilling(const char* without = "", Bytes spill_limit = SIZE_MAX)
      : features(HostFeatures::probe().without(without)),
        tier(pages, features, {.folder = find_spill_folder({}), .limit = spill_limit}) {}

  AddressRange make(ThreadState& state, Bytes size, std::uint64_t seed,
                    const Ranges& operands = {}) {
    TestOperation operation(0, operands, [&] {
      const AddressRange block = AddressRange::sized(arena.allocate(state, size), size);
      fill(block, seed);
      return Ranges{block};
    });
    run_with_retries({{&arena, &state}}, operation);
    return operation.results.front();
  }

  AddressRange make_array(Bytes size, bool is_zeroed = false) {
    return AddressRange::sized(host.arrays().allocate(thread, size, 0, is_zeroed), size);
  }

  bool check(ThreadState& state, AddressRange block, std::uint64_t seed) {
    bool same = false;
    TestOperation operation(1, {block}, [&] {
      same = holds(block, seed);
      return Ranges{};
    });
    run_with_retries({{&arena, &state}}, operation);
    return same;
  }

  void push_out(Bytes leaving = 4 * kMiB) {
    arena.free(thread, make(thread, kBudget - leaving, 0).begin);
  }

  HostFeatures features;
  HostPages pages{features};
  DiskTier tier;
  HostLanguage language;
  std::string notices;
  HostDevice host{pages,
                  &tier,
                  language,
                  {.budget = kBudget,
                   .notify = [this](const std::string& notice) { notices += notice; },
                   .address_space = 64 * kGiB}};
  Arena& arena = host.arena();
  ThreadState thread;
};

} // namespace elbowroom
