#pragma once

#include "base/mutex.hpp"
#include "runtime/process_runtime.hpp"

namespace elbowroom {

/// GPU memory for a library that declares none of its kernels, such as CuPy. An array counts
/// against its GPU's budget and stays in place for life, so it is tensors that make room for it.
///
/// As in CuPy's own pool, a freed array's place goes only to the stream that it was made on, until
/// the GPU has been waited for.
class GpuArrays {
public:
  /// Tells streams apart, and is never given to the driver. Zero is the default stream.
  using StreamKey = std::uint64_t;

  struct Array {
    int gpu;
    void* block;
    StreamKey stream;
    std::size_t stream_id;
  };

  explicit GpuArrays(ProcessRuntime& runtime) : runtime_(runtime), gpus_(runtime.gpus()) {}

  /// Nothing if the library's own allocator has to serve, as while a graph is captured. `size` is
  /// not zero. Throws `OutOfMemory`.
  [[nodiscard]] std::optional<Array> allocate(int gpu, Bytes size, StreamKey stream);

  /// False if it is left for `finish_frees`: a thread that has never allocated may be running a
  /// stream's callback, which must neither call the driver nor wait for a thread that does.
  bool free(const Array& array);
  void finish_frees();

private:
  /// Streams come and go, and an arena's stream ids keep their addresses for ever. So these are
  /// lent.
  static constexpr std::size_t kStreamIds = 48;
  struct StreamIds {
    std::array<StreamKey, kStreamIds> streams{};
    std::size_t next = 0;
  };

  [[nodiscard]] std::optional<Array> place(ProcessGpus::Gpu& gpu, Bytes size, StreamKey stream);
  [[nodiscard]] std::optional<std::size_t> stream_id_for(ProcessGpus::Gpu& gpu, StreamKey stream);
  void free_now(const Array& array);
  void join_gpus();

  ProcessRuntime& runtime_;
  ProcessGpus& gpus_;
  std::atomic<std::size_t> joined_gpus_ = 1;

  /// Held from the choice of a stream id until its block is made or freed.
  Mutex stream_ids_mutex_{Rank::kRuntime};
  std::map<int, StreamIds> stream_ids_;

  Mutex unfinished_mutex_{Rank::kRuntime};
  std::vector<Array> unfinished_;
};

} // namespace elbowroom
