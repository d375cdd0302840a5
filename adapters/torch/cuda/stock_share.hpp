#pragma once

#include "adapter.hpp"

#include <c10/util/FunctionRef.h>

#include <mutex>

namespace elbowroom::cuda_adapter {

/// The stock allocator's part of one GPU: the private pools that are open, and the memory that it
/// holds, which is kept inside the budget through its own memory fraction. Thread-safe.
class StockShare {
public:
  using Filter = std::function<bool(cudaStream_t)>;

  /// Whether the GPU has an arena. The first time, it counts what was allocated before that.
  [[nodiscard]] bool open(int gpu) { return is_open_ || try_to_open(gpu); }
  [[nodiscard]] bool is_open() const { return is_open_; }

  void begin_pool(int gpu, PoolId pool, Filter filter);
  void end_pool(PoolId pool);

  /// Whether an allocation on `stream` belongs to a pool.
  [[nodiscard]] bool is_pooled(cudaStream_t stream);

  /// Calls the stock allocator for `size` bytes through `allocate`.
  void allocate(int gpu, Bytes size, c10::function_ref<void()> allocate);

  /// Call it after the stock allocator may have given memory back.
  void recount(int gpu);

  /// Gives back the memory of a released pool, or of tensors from before installation, once enough
  /// of them have gone.
  void reclaim(int gpu);
  void note_released_pool();

  [[nodiscard]] double fraction(int gpu);
  void set_fraction(int gpu, double fraction);

private:
  struct Pool {
    PoolId id;
    Filter filter;
    bool is_capture;
  };

  [[nodiscard]] bool try_to_open(int gpu);
  [[nodiscard]] Bytes total(int gpu);

  std::recursive_mutex mutex_;
  std::atomic<bool> is_open_ = false;
  std::atomic<bool> may_shrink_ = false;
  std::vector<Pool> pools_;
  std::optional<double> fraction_;
  Bytes total_ = 0;
  Bytes reserved_ = 0;
  Bytes allocated_at_reclaim_ = 0;
};

} // namespace elbowroom::cuda_adapter
