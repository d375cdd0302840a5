#pragma once

#include "base/mutex.hpp"
#include "capi/native_program.hpp"
#include "runtime/host_arena.hpp"
#include "runtime/recording.hpp"

namespace elbowroom {

/// An arena that a C or C++ program makes, calls and destroys itself.
///
/// In a forked child its blocks can be used, and freeing one does nothing.
class NativeArena : private ForkListener {
public:
  /// Throws `std::invalid_argument` on bad options.
  NativeArena(Options options, NativeProgram::Collector collector);
  NativeArena(const NativeArena&) = delete;
  NativeArena& operator=(const NativeArena&) = delete;

  /// Not in a forked child, which lacks the threads that this would wait for.
  ~NativeArena();

  [[nodiscard]] bool is_inherited() const { return is_inherited_; }

  /// These three throw `OutOfMemory`. `work` does not throw.
  [[nodiscard]] Address allocate(Bytes size);
  void access(std::string_view name, std::span<const Operand> operands,
              const std::function<void()>& work);
  void set_budget(std::optional<Bytes> budget);

  void free(Address block);
  void trim();
  [[nodiscard]] Statistics statistics();

private:
  class Call;
  struct Name {
    const char* text;
    std::uint32_t id;
  };

  [[nodiscard]] Name intern(std::string_view name);
  void record_access(Name name, std::span<const Operand> operands,
                     const std::function<void()>& work);
  void retire_idle_states();
  void refuse_if_inherited() const;
  void before_fork() override;
  void after_fork() override;
  void in_child() override;

  NativeProgram program_;
  HostArena host_;
  std::optional<Recording> recording_;
  bool is_inherited_ = false;

  Mutex mutex_{Rank::kRuntime};
  /// A call borrows one, so that no thread has anything left of an arena that is gone.
  std::vector<std::unique_ptr<ThreadState>> idle_states_;
  std::map<std::string, std::uint32_t, std::less<>> names_;
};

} // namespace elbowroom
