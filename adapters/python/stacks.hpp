#pragma once

#include "core/host_language.hpp"
#include "frames.hpp"
#include "module_names.hpp"

#include <map>

namespace elbowroom {

/// Turns a thread's Python frames into an origin or a trace's stack, without the GIL.
///
/// Its caches are keyed by the addresses of code objects, and are dropped when any is freed.
class Stacks {
public:
  /// Once per process, with the GIL. It is never destroyed.
  Stacks();

  /// Once PyTorch is imported, with the GIL.
  void watch_modules(TorchObjects& torch);

  /// `thread` is the caller's own, or is kept still by the caller's holding the GIL.
  [[nodiscard]] Origin origin(PyThreadState* thread);

  /// With `may_take_gil`, it does so to name a module that it has not met.
  [[nodiscard]] trace::StackId stack(PyThreadState* thread, trace::Recorder& recorder,
                                     bool may_take_gil);

private:
  struct Code {
    std::string file;
    std::string function;
    bool is_users;
    trace::Activity activity;
  };

  struct Step {
    trace::StackId caller;
    int instruction;
    const PyCodeObject* code;
    const std::string* module;

    friend bool operator==(const Step&, const Step&) = default;
  };

  struct StepHash {
    std::size_t operator()(const Step& step) const;
  };

  void read(PyThreadState* thread, std::vector<RawFrame>& frames) const;

  // These need the lock held.
  void drop_stale_caches();
  const Code& code_of(const RawFrame& frame);
  Origin find_origin(std::span<const RawFrame> frames, std::uint64_t site);
  /// The innermost of the user's own frames, if there is one.
  const RawFrame& place_in(std::span<const RawFrame> frames);
  /// None for a step that has not been taken before, unless it `may_be_new`.
  trace::StackId step_into(trace::StackId caller, const RawFrame& frame, trace::Recorder& recorder,
                           bool may_be_new);
  std::string source_of(const std::string& file, std::uint32_t line);

  /// `frames` is innermost first.
  void name_new_modules(std::span<const RawFrame> frames, std::size_t changed,
                        trace::Recorder& recorder);

  TorchObjects* torch_ = nullptr;
  std::atomic<const PyCodeObject*> module_call_ = nullptr;
  ModuleNames modules_;

  std::mutex mutex_;
  std::uint64_t cached_generation_ = 0;
  std::size_t frame_count_ = 0;
  std::unordered_map<const PyCodeObject*, Code> codes_;
  std::unordered_map<std::uint64_t, Origin> origins_;
  std::unordered_map<Step, trace::StackId, StepHash> steps_;
  std::map<std::pair<std::string, std::uint32_t>, SourceLine> lines_;
  std::unordered_map<std::string, std::vector<std::string>> sources_;
};

} // namespace elbowroom
