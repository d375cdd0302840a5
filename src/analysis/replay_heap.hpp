#pragma once

#include "heap/fake_pages.hpp"
#include "heap/heap.hpp"

namespace elbowroom::analysis {

/// The heap on fake pages, driven as `Allocator` drives it when nothing is spilled. Small blocks
/// go straight to their slabs, with no thread's bin in between.
class ReplayHeap {
public:
  /// `size` is not zero. Nothing when the heap has no addresses left.
  [[nodiscard]] std::optional<Address> allocate(Bytes size);
  void free(Address block, Bytes size);

  [[nodiscard]] const FakePages& pages() const { return pages_; }

private:
  [[nodiscard]] std::optional<Address> place(Bytes size, Zone zone);
  void remove(AddressRange block);

  FakePages pages_;
  Heap heap_{pages_, 8192 * kGiB};
  IsOpen is_open_ = [](Address /*page*/) { return true; };
};

} // namespace elbowroom::analysis
