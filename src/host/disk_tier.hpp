#pragma once

#include "host/shared_pages.hpp"

namespace elbowroom {

/// Spills host pages to a file, and maps the file where they were.
///
/// Whenever bytes are copied between a page and its slot, the page is write-protected, and a
/// thread that writes to it waits: that is why no store is ever lost. A system call cannot wait, so
/// what one may be using is among the `SharedPages`.
class DiskTier final : public SpillTier {
public:
  DiskTier(HostPages& pages, HostFeatures features, SpillSettings settings);

  void evict(std::span<Transfer> run) override;
  void restore(std::span<Transfer> run) override;
  [[nodiscard]] SharedPages* shared() override { return &shared_; }
  void share(Transfer& page, bool is_resident) override;
  void discard(Slot slot) override { file_.discard(slot); }
  void unmap(AddressRange page) override { pages_.release(page); }
  void hand_back(Transfer& page, bool keeps_bytes) override;

  [[nodiscard]] bool may_have_faulted_in() override;
  [[nodiscard]] FaultedIn find_faulted_in(AddressRange range) const override;
  void drop_faulted_in(Transfer& page) override;

  Bytes before_fork() override;
  void after_fork() override;
  void in_child() override { shared_.in_child(); }
  void trim() override { shared_.trim(); }

  [[nodiscard]] Bytes size() const override { return file_.size(); }
  [[nodiscard]] Bytes capacity() override {
    return file_.with_slots([](const SpillSlots& slots) { return slots.ceiling().size; });
  }
  [[nodiscard]] std::string location() const override { return file_.folder(); }
  [[nodiscard]] bool is_closed() override { return !file_.is_open(); }
  [[nodiscard]] std::string trouble() const override { return file_.trouble(); }

private:
  [[nodiscard]] std::span<Transfer> write_out(std::span<Transfer> run);
  [[nodiscard]] bool check(Transfer& page, Address read_into);
  [[nodiscard]] bool write_through_buffer(Transfer& page);
  void swap_for_file(Transfer& page);
  [[nodiscard]] bool merge_faulted_in(AddressRange page, Address into) const;
  [[nodiscard]] bool drop_if_unwritten(AddressRange page) const;
  void drop_copy(Copy& copy);

  HostPages& pages_;
  HostFeatures features_;
  PageInspector inspector_;
  BufferPool buffers_;
  SpillFile file_;
  SharedPages shared_{pages_, file_, inspector_, buffers_};
  long major_faults_ = 0;
};

} // namespace elbowroom
