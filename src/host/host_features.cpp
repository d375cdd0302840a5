#include "host/host_features.hpp"

#include "host/host_pages.hpp"
#include "os/page_inspector.hpp"
#include "os/posix.hpp"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace elbowroom {
namespace {

char& byte_at(Address address) {
  return *static_cast<char*>(pointer_to(address));
}

/// On arm64 with 64 KiB pages a huge page has 512 MiB, and one touch would take all of that.
bool probe_huge_pages(AddressRange scratch, const std::string& root) {
  const std::string folder = root + "/sys/kernel/mm/transparent_hugepage/";
  const auto mode = read_text(folder + "enabled");
  return mode && mode->find("[never]") == std::string::npos &&
         read_text(folder + "hpage_pmd_size") == std::to_string(kPageSize) + "\n" &&
         advise(scratch, Advice::kHugePage);
}

bool probe_page_moves(AddressRange from, Address to) {
  byte_at(from.begin) = 1;
  return remap_keeping_source(from, to) && byte_at(to) == 1 && byte_at(from.begin) == 0;
}

bool probe_pagemap(AddressRange written, AddressRange untouched) {
  byte_at(written.begin) = 1;
  const PageInspector inspector(true);
  const auto ones = inspector.inspect(written);
  const auto zeros = inspector.inspect(untouched);
  return ones && zeros && ones->front() == Presence::kPrivate &&
         zeros->front() == Presence::kAbsent;
}

} // namespace

HostFeatures HostFeatures::probe(const std::string& root) {
  const Bytes size = system_page_size();
  const ScratchMapping scratch(5 * size);
  if (!scratch)
    return {false, false, false, false, true};
  const auto page = [&](Bytes index) {
    return AddressRange::sized(scratch.range().begin + index * size, size);
  };
  return {.huge_pages = probe_huge_pages(page(0), root),
          .page_moves = probe_page_moves(page(1), page(2).begin),
          .pageout = advise(page(0), Advice::kPageOut),
          .pagemap = probe_pagemap(page(3), page(4)),
          .overcommit = read_text(root + "/proc/sys/vm/overcommit_memory") != "2\n"};
}

HostFeatures HostFeatures::without(std::string_view names) const {
  HostFeatures features = *this;
  while (!names.empty()) {
    const std::string_view name = names.substr(0, names.find_first_of(", "));
    names.remove_prefix(std::min(names.size(), name.size() + 1));
    if (name.empty())
      continue;
    const auto* feature = std::find_if(kHostFeatures.begin(), kHostFeatures.end(),
                                       [&](const HostFeature& each) { return each.name == name; });
    if (feature == kHostFeatures.end()) {
      std::string message = "'" + std::string(name) + "' is not a feature; choose from";
      for (const HostFeature& each : kHostFeatures)
        message.append(" ").append(each.name);
      throw std::invalid_argument(message);
    }
    features.*feature->in_use = false;
  }
  return features;
}

} // namespace elbowroom
