#pragma once

#include "base/mutex.hpp"
#include "trace/writer.hpp"

#include <chrono>

namespace elbowroom::trace {

/// Writes a running program's trace, from any thread. It takes no other lock, and calls nothing
/// but `complain`.
class Recorder {
public:
  /// Every trace of a run has the host as its first device.
  static constexpr DeviceId kHost = 0;

  Recorder(Descriptor file, std::string_view command, TraceFile::Complain complain);

  [[nodiscard]] TextId text(std::string_view text);
  [[nodiscard]] StackId frame(StackId caller, const FrameFacts& facts);

  [[nodiscard]] DeviceId add_device(std::string_view name);

  void allocate(DeviceId device, AddressRange block, StackId stack, Birth birth);

  /// Call it before the address can be used again.
  void free(Address block);

  /// Returns `is_open()`.
  bool finish(std::span<const StorageUse> uses, bool made_graph);
  void expose(Address block);
  void assign(Address block, Role role, std::string_view module);

  /// Left out if it is what was last said of the block.
  void name_holder(Address block, Holding holding, std::string_view name, Bytes visible);

  [[nodiscard]] bool has_holder(Address block);

  /// Left out if nothing has changed.
  void note_pages(DeviceId device, Bytes reserved, Bytes on_disk);

  /// For the events that name no block.
  template <class Kind>
  void write(Kind event) {
    const std::lock_guard lock(mutex_);
    introduce();
    writer_.write(event);
  }

  [[nodiscard]] std::vector<AddressRange> live_blocks();
  [[nodiscard]] Bytes live() const { return live_.load(std::memory_order_relaxed); }
  [[nodiscard]] std::uint64_t live_count() const {
    return live_count_.load(std::memory_order_relaxed);
  }

  /// False once it is closed, or cannot write.
  [[nodiscard]] bool is_open();
  void close();

private:
  using Clock = std::chrono::steady_clock;

  /// Says whose the next event is, and when.
  void introduce();

  Mutex mutex_;
  Writer writer_;
  std::atomic<Bytes> live_ = 0;
  std::atomic<std::uint64_t> live_count_ = 0;
  Clock::time_point time_ = Clock::now();
  const void* thread_ = nullptr;
  std::unordered_map<const void*, std::uint32_t> threads_;
  Finish finish_{};
  std::vector<Pages> pages_;                      ///< by device
  std::vector<std::pair<TextId, Bytes>> holders_; ///< by slot
};

} // namespace elbowroom::trace
