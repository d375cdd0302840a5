#pragma once

#include "base/mutex.hpp"
#include "cuda/context.hpp"

#include <atomic>
#include <functional>
#include <list>
#include <unordered_map>
#include <vector>

namespace elbowroom {

/// Holds a freed block back until the other streams that used it have got past the free.
///
/// Making the block's own stream wait for them instead would end the overlap that they exist for.
/// Thread-safe.
class PendingFrees {
public:
  struct Stream {
    cuda::Context* context;
    void* handle;
    friend bool operator==(const Stream&, const Stream&) = default;
  };

  /// `free` really frees a block.
  explicit PendingFrees(std::function<void(Address)> free) : free_(std::move(free)) {}

  void note_use(Address block, Stream stream);

  /// False if the block can be freed at once.
  [[nodiscard]] bool hold_back(Address block);

  /// Frees what can be.
  void reap(bool may_wait);

  /// Between these, no call is made to the driver and every block is held back. They nest.
  void freeze();
  void thaw();

  [[nodiscard]] bool is_empty() const { return held_count_ == 0; }

private:
  struct Held {
    Address block;
    std::vector<Stream> streams; ///< that have no event yet
    std::vector<cuda::Event> events{};
  };

  static void record(Held& held);
  [[nodiscard]] static bool is_done(Held& held, bool may_wait);

  std::function<void(Address)> free_;
  Mutex mutex_{Rank::kRuntime};
  std::unordered_map<Address, std::vector<Stream>> users_;
  std::list<Held> held_;
  std::atomic<std::size_t> held_count_ = 0;
  int freezes_ = 0;
};

} // namespace elbowroom
