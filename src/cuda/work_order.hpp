#pragma once

#include "elbowroom/detail/address.hpp"

namespace elbowroom {

/// A stream, by number. The host, which has none, uses `kNoStream`.
using StreamId = std::uint32_t;
inline constexpr StreamId kNoStream = 0;

/// What an arena tells a device whose work is queued on streams, so that no page is taken from
/// under work that has yet to run. Thread-safe.
class WorkOrder {
public:
  virtual ~WorkOrder() = default;

  [[nodiscard]] virtual StreamId id_of(void* stream) = 0;

  /// Work that is already queued on `stream_id` may use `span`.
  virtual void note_use(AddressRange span, StreamId stream_id) = 0;

  /// Work that is already queued, on any stream, may use any page.
  virtual void note_unknown_work() = 0;

  /// Lets a later wait for what has been noted on `stream_id` end here, and not at the end of all work.
  /// Only a thread that is using the stream knows that it still exists, and may call this.
  virtual void mark(StreamId stream_id) = 0;

  /// Whether any page has had to be waited for. Until then uses are not told apart, and cost next
  /// to nothing.
  [[nodiscard]] virtual bool is_following() const = 0;

  /// Waits for all the work that is queued.
  [[nodiscard]] virtual bool drain() = 0;
};

} // namespace elbowroom
