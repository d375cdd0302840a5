#include "pages/page_inspector.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace elbowroom {
namespace {

Presence decode(std::uint64_t entry) {
  constexpr std::uint64_t kPresentOrSwapped = 3ULL << 62U;
  constexpr std::uint64_t kFileBacked = 1ULL << 61U;
  if ((entry & kPresentOrSwapped) == 0)
    return Presence::kAbsent;
  return (entry & kFileBacked) != 0 ? Presence::kFile : Presence::kPrivate;
}

} // namespace

PageInspector::PageInspector(bool use_pagemap)
    : pagemap_(Descriptor(use_pagemap ? ::open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC) : -1)
                   .guarded()) {}

std::optional<std::vector<Presence>> PageInspector::inspect(AddressRange range) const {
  if (!pagemap_)
    return std::nullopt;
  std::vector<std::uint64_t> entries(range.size() / system_page_size());
  const Bytes wanted = entries.size() * sizeof(std::uint64_t);
  const auto offset = static_cast<off_t>(range.begin / system_page_size() * sizeof(std::uint64_t));
  if (::pread(pagemap_.get(), entries.data(), wanted, offset) != static_cast<ssize_t>(wanted))
    return std::nullopt;
  std::vector<Presence> pages(entries.size());
  std::transform(entries.begin(), entries.end(), pages.begin(), decode);
  return pages;
}

Bytes PageInspector::in_memory(AddressRange range) {
  std::vector<unsigned char> flags(range.size() / system_page_size());
  if (::mincore(pointer_to(range.begin), range.size(), flags.data()) != 0)
    return range.size();
  const auto count =
      std::count_if(flags.begin(), flags.end(), [](unsigned char flag) { return flag & 1U; });
  return static_cast<Bytes>(count) * system_page_size();
}

} // namespace elbowroom
