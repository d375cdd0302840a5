#pragma once

// The process's CUDA GPUs, as an adapter sees them. Like runtime.hpp, this is not a stable
// interface.

#include "elbowroom/detail/address.hpp"

#include <optional>
#include <span>

namespace elbowroom {

struct Operand;

struct GpuUsage {
  Bytes held; ///< with what is lent
  Bytes peak_held;
  Bytes lent;
  std::uint64_t pages_made;
  std::uint64_t pages_released;
};

/// A `gpu` is an index as the program knows it, and is open unless it is said otherwise. Errors
/// are raised as by `Runtime`.
class Gpus {
public:
  static constexpr int kMost = 64;
  static constexpr int kNone = -1;
  static constexpr Bytes kAlignment = 512;

  struct Hooks {
    void* (*current_stream)(int gpu);
    bool (*is_capturing)(int gpu);
    /// Why a library that has been loaded since the last call may launch kernels outside any
    /// operator, as a clause. Null if none may. It lasts until the next call.
    const char* (*why_untracked)();
  };
  virtual void set_hooks(Hooks hooks) = 0;

  /// Tests a GPU the first time. False if the framework's own allocator has to serve it.
  [[nodiscard]] virtual bool open(int gpu) = 0;

  /// What the user allows a GPU of `total` bytes, open or not.
  [[nodiscard]] virtual std::optional<Bytes> budget_for(int gpu, Bytes total) = 0;

  [[nodiscard]] virtual int gpu_of(Address address) const = 0;

  /// Null while a graph is captured.
  [[nodiscard]] virtual void* allocate(int gpu, Bytes size, void* stream) = 0;

  /// Whether this thread is running a recipe, whose results belong in the arena.
  [[nodiscard]] virtual bool is_replaying(int gpu) = 0;

  /// Returns the size that was asked for, or zero in a forked child.
  virtual Bytes free(int gpu, void* block) = 0;

  /// Empty if there is none.
  [[nodiscard]] virtual AddressRange block_at(int gpu, Address address) = 0;

  /// A stream other than its own uses the block, so its free has to wait for that one too.
  virtual void note_use(int gpu, void* block, int stream_gpu, void* stream) = 0;

  /// This thread's operator uses these too. Nothing happens outside one.
  virtual void add_operands(std::span<const Operand> operands) = 0;

  /// The block at `address` is about to be used undeclared: once, or for as long as it lives.
  virtual void expose(Address address) = 0;
  virtual void keep_in_place(Address address) = 0;

  /// This thread is about to launch a kernel. Unless it is inside an operator, kernels may from now
  /// on use any block undeclared, and this returns true. `cause` is a clause.
  virtual bool note_launch(const char* cause) = 0;

  /// Around a graph's capture, for all GPUs. `may_wait` is false if it has already begun.
  virtual void freeze(bool may_wait) = 0;
  virtual void thaw() = 0;
  [[nodiscard]] virtual bool has_captured() const = 0;

  /// What the framework's own allocator holds counts against the budget: `lend` makes room for
  /// more, if it can, `refuse_loan` raises why it could not, and `set_lent` says how much it holds
  /// in all.
  [[nodiscard]] virtual bool lend(int gpu, Bytes size) = 0;
  virtual void refuse_loan(int gpu, Bytes size) = 0;
  virtual void set_lent(int gpu, Bytes size) = 0;

  /// A limit that holds beside the budget.
  virtual void set_ceiling(int gpu, std::optional<Bytes> size) = 0;

  /// Lets `peer`, open or not, reach the GPU's memory.
  virtual void grant(int gpu, int peer) = 0;

  virtual void trim() = 0;
  [[nodiscard]] virtual Bytes largest_request(int gpu) = 0;
  [[nodiscard]] virtual GpuUsage usage(int gpu, bool resets_peak) = 0;

protected:
  ~Gpus() = default;
};

} // namespace elbowroom
