#pragma once

#include "elbowroom/detail/address.hpp"

#include <link.h>

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <unordered_set>
#include <utility>

namespace elbowroom {

/// The libraries in the process that are not PyTorch's own. Reading them takes milliseconds, so
/// each is shown once. Not thread-safe.
class LoadedLibraries {
public:
  /// Says whether the library has or needs a symbol or a library with this in its name.
  using Mentions = std::function<bool(std::string_view)>;
  using Test = bool (*)(const Mentions&);

  /// The file name of one that has not been shown before, and passes `test`.
  std::optional<std::string> find_new(Test test) {
    test_ = test;
    is_first_ = true;
    found_.reset();
    ::dl_iterate_phdr(
        [](dl_phdr_info* library, std::size_t /*size*/, void* self) {
          return static_cast<LoadedLibraries*>(self)->look_at(*library) ? 1 : 0;
        },
        this);
    return found_;
  }

private:
  /// True to stop.
  bool look_at(const dl_phdr_info& library) {
    if (std::exchange(is_first_, false) &&
        std::exchange(loads_, library.dlpi_adds) == library.dlpi_adds)
      return true;
    const std::string_view path = library.dlpi_name;
    if (!seen_.emplace(path).second || is_part_of_pytorch(path))
      return false;
    const std::string_view names = names_in(library);
    const Mentions mentions = [&](std::string_view name) { return names.find(name) != names.npos; };
    if (!mentions("elbowroom_install_") && test_(mentions))
      found_ = path.empty() ? "the program" : path.substr(path.rfind('/') + 1);
    return found_.has_value();
  }

  static bool is_part_of_pytorch(std::string_view path) {
    const std::string_view file = path.substr(path.rfind('/') + 1);
    constexpr auto kLibraries = std::to_array<std::string_view>(
        {"libtorch.", "libtorch_", "libc10", "libshm", "libcaffe2"});
    return path.find("torch/_C.") != std::string_view::npos ||
           std::ranges::any_of(kLibraries, [&](auto start) { return file.starts_with(start); });
  }

  static std::string_view names_in(const dl_phdr_info& library) {
    Address names = 0;
    Bytes size = 0;
    for (const ElfW(Phdr) & header : std::span(library.dlpi_phdr, library.dlpi_phnum)) {
      if (header.p_type != PT_DYNAMIC)
        continue;
      for (const auto* entry =
               static_cast<const ElfW(Dyn)*>(pointer_to(library.dlpi_addr + header.p_vaddr));
           entry->d_tag != DT_NULL; ++entry) {
        names = entry->d_tag == DT_STRTAB ? entry->d_un.d_ptr : names;
        size = entry->d_tag == DT_STRSZ ? entry->d_un.d_val : size;
      }
    }
    // The loader leaves a read-only table's addresses relative.
    names += names < library.dlpi_addr ? library.dlpi_addr : 0;
    return {static_cast<const char*>(pointer_to(names)), size};
  }

  Test test_ = nullptr;
  bool is_first_ = true;
  unsigned long long loads_ = 0;
  std::unordered_set<std::string> seen_;
  std::optional<std::string> found_;
};

/// As a pybind11 extension does, with no operator in between.
inline bool takes_tensors_from_python(const LoadedLibraries::Mentions& mentions) {
  return mentions("THPVariable") || mentions("type_casterIN2at6Tensor");
}

} // namespace elbowroom
