#pragma once

#include "trace/trace_file.hpp"

#include <deque>
#include <map>
#include <optional>
#include <unordered_map>

namespace elbowroom::trace {

/// A frame before it has a number.
struct FrameFacts {
  std::string_view file;
  std::string_view function;
  std::uint32_t line = 0;
  bool is_users = false;
  Activity activity = Activity::kNone;
  std::string_view module{};
  std::string_view source{};
  /// Tells two calls on one line apart.
  std::uint32_t instruction = 0;
};

/// Gives texts, stacks and blocks the numbers that events know them by. Not thread-safe.
class Writer {
public:
  struct Block {
    Slot slot;
    Bytes size;
  };

  Writer(Descriptor file, TraceFile::Complain complain)
      : file_(std::move(file), std::move(complain)) {}

  /// Each of these defines its result the first time.
  [[nodiscard]] TextId text(std::string_view text);
  [[nodiscard]] StackId frame(StackId caller, const FrameFacts& facts);

  [[nodiscard]] DeviceId add_device(std::string_view name);

  /// `key` names the block until it is freed. A live block with the same key is freed first.
  Slot allocate(std::uint64_t key, DeviceId device, Bytes size, StackId stack, Birth birth);

  /// Nothing if no live block has that key.
  std::optional<Block> free(std::uint64_t key);
  [[nodiscard]] std::optional<Block> find(std::uint64_t key) const {
    const auto found = blocks_.find(key);
    return found != blocks_.end() ? std::optional(found->second) : std::nullopt;
  }

  [[nodiscard]] const std::unordered_map<std::uint64_t, Block>& blocks() const { return blocks_; }

  /// For the events that define nothing.
  template <class Kind>
  void write(Kind&& event) {
    file_.write(std::forward<Kind>(event));
  }

  void close() { file_.close(); }
  [[nodiscard]] bool is_open() const { return file_.is_open(); }

private:
  TraceFile file_;
  std::deque<std::string> text_storage_;
  std::unordered_map<std::string_view, TextId> texts_;
  std::map<std::array<std::uint32_t, 6>, StackId> frames_;
  DeviceId device_count_ = 0;
  std::unordered_map<std::uint64_t, Block> blocks_;
  std::vector<Slot> free_slots_;
};

} // namespace elbowroom::trace
