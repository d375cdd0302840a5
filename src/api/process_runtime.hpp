#pragma once

#include "api/host_arena.hpp"
#include "api/recording.hpp"

namespace elbowroom {

/// The arena that a process's framework allocates from. It is never destroyed, because tensors
/// are freed until the very end, and it stands aside in a forked child.
class ProcessRuntime final : public Runtime {
public:
  /// Once per process. `program` lives for ever too.
  static ProcessRuntime& start(const Options& options, Program& program);

  void set_raise(Raise function) override { raise_ = function; }
  [[nodiscard]] AddressRange addresses() const override { return addresses_; }
  [[nodiscard]] Bytes budget() const override { return arena_.budget(); }
  [[nodiscard]] void* allocate(Bytes size) override;
  void free(void* pointer) override;
  void run(Operation& operation) override;
  [[nodiscard]] bool adopt(AddressRange storage) override;
  void disown(Address storage, bool keeps_bytes) override;
  [[nodiscard]] Observer* observer() override { return recording(); }
  void set_inspect(InspectTensor function) override { inspect_ = function; }

  /// Null unless a trace was asked for, and could be started.
  [[nodiscard]] Recording* recording() { return recording_ ? &*recording_ : nullptr; }

  /// Null until an adapter is attached.
  [[nodiscard]] InspectTensor inspect() const { return inspect_; }

  void expose(AddressRange span, Exposure exposure, bool is_about_to_be_used);
  void set_budget(std::optional<Bytes> budget);
  void trim();

  /// In a forked child, as they were at the fork.
  [[nodiscard]] Statistics statistics();

  /// Who holds memory now. A trace is told too. Never inside an allocation.
  [[nodiscard]] analysis::Inventory inventory();
  [[nodiscard]] std::vector<Suspect> suspects();

private:
  ProcessRuntime(const Options& options, Program& program);
  ~ProcessRuntime() = default;

  ThreadState& this_thread();
  ThreadState& enrol_thread();
  void raise(const std::string& message) const;
  void refuse(const OutOfMemory& error, const analysis::Inventory& inventory);

  HostArena host_;
  Arena& arena_;
  AddressRange addresses_;
  Program& program_;
  std::optional<Recording> recording_;
  Raise raise_ = nullptr;
  InspectTensor inspect_ = nullptr;
  bool is_child_ = false;
  Statistics at_fork_;
};

} // namespace elbowroom
