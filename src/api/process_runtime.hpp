#pragma once

#include "api/host_arena.hpp"

namespace elbowroom {

/// The arena that a process's framework allocates from. It is never destroyed, because tensors
/// are freed until the very end, and it stands aside in a forked child.
class ProcessRuntime final : public Runtime {
public:
  /// Once per process. `language` lives for ever too.
  static ProcessRuntime& start(const Options& options, HostLanguage& language);

  void set_raise(Raise function) override { raise_ = function; }
  [[nodiscard]] AddressRange addresses() const override { return addresses_; }
  [[nodiscard]] Bytes budget() const override { return arena_.budget(); }
  [[nodiscard]] void* allocate(Bytes size) override;
  void free(void* pointer) override;
  void run(Operation& operation) override;
  [[nodiscard]] bool adopt(AddressRange storage) override;
  void disown(Address storage, bool keeps_bytes) override;

  void expose(AddressRange span, Exposure exposure, bool is_about_to_be_used);
  void set_budget(std::optional<Bytes> budget);
  void trim();

  /// In a forked child, as they were at the fork.
  [[nodiscard]] Statistics statistics();

private:
  ProcessRuntime(const Options& options, HostLanguage& language);
  ~ProcessRuntime() = default;

  ThreadState& this_thread();
  ThreadState& enrol_thread();
  void raise(const OutOfMemory& error) const;

  HostArena host_;
  Arena& arena_;
  AddressRange addresses_;
  Raise raise_ = nullptr;
  bool is_child_ = false;
  Statistics at_fork_;
};

} // namespace elbowroom
