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

/// The program or one of its shared libraries, as the loader has mapped it.
class LoadedLibrary {
public:
  /// Until `stops` returns true, which this then does. It runs under the loader's lock.
  static bool any(std::function<bool(const LoadedLibrary&)> stops) {
    const auto visit = [](dl_phdr_info* library, std::size_t /*size*/, void* function) {
      return (*static_cast<decltype(stops)*>(function))(LoadedLibrary(*library)) ? 1 : 0;
    };
    return ::dl_iterate_phdr(visit, &stops) != 0;
  }

  /// Both are empty for the program.
  [[nodiscard]] std::string_view path() const { return info_.dlpi_name; }
  [[nodiscard]] std::string_view file() const { return path().substr(path().rfind('/') + 1); }

  /// How many libraries the process has ever loaded.
  [[nodiscard]] std::uint64_t loads() const { return info_.dlpi_adds; }

  /// Whether it has or needs a symbol or a library with this in its name.
  [[nodiscard]] bool mentions(std::string_view name) const {
    return std::string_view(table<char>(DT_STRTAB), entry(DT_STRSZ)).find(name) != name.npos;
  }

  /// The slot through which it calls another library's function, or null. One that was built with
  /// `-fno-plt` has that among its other relocations.
  [[nodiscard]] void** import_slot(std::string_view name) const {
    const auto* const symbols = table<ElfW(Sym)>(DT_SYMTAB);
    const auto* const names = table<char>(DT_STRTAB);
    for (const auto& [start, size] : {std::pair(DT_JMPREL, DT_PLTRELSZ), {DT_RELA, DT_RELASZ}})
      for (const auto& each : std::span(table<ElfW(Rela)>(start), entry(size) / sizeof(ElfW(Rela))))
        if (const auto symbol = ELF64_R_SYM(each.r_info);
            symbol != 0 && name == names + symbols[symbol].st_name)
          return static_cast<void**>(pointer_to(info_.dlpi_addr + each.r_offset));
    return nullptr;
  }

  /// Empty if it has none of this type.
  [[nodiscard]] AddressRange segment(ElfW(Word) type) const {
    for (const auto& each : std::span(info_.dlpi_phdr, info_.dlpi_phnum))
      if (each.p_type == type)
        return AddressRange::sized(info_.dlpi_addr + each.p_vaddr, each.p_memsz);
    return {};
  }

private:
  explicit LoadedLibrary(const dl_phdr_info& info) : info_(info) {}

  [[nodiscard]] Address entry(ElfW(Sxword) tag) const {
    const auto* each = static_cast<const ElfW(Dyn)*>(pointer_to(segment(PT_DYNAMIC).begin));
    for (; each != nullptr && each->d_tag != DT_NULL; ++each)
      if (each->d_tag == tag)
        return each->d_un.d_ptr;
    return 0;
  }

  /// glibc makes these addresses absolute where it can write them, and other loaders do not.
  template <class Item>
  [[nodiscard]] const Item* table(ElfW(Sxword) tag) const {
    const Address address = entry(tag);
    const Address base = info_.dlpi_addr;
    return static_cast<const Item*>(pointer_to(address < base ? base + address : address));
  }

  const dl_phdr_info& info_;
};

/// The libraries in the process that are not PyTorch's own. Reading them takes milliseconds, so
/// each is shown once. Not thread-safe.
class LoadedLibraries {
public:
  /// The file name of one that has not been shown before, and passes `test`.
  std::optional<std::string> find_new(bool (*test)(const LoadedLibrary&)) {
    std::optional<std::string> found;
    bool is_first = true;
    LoadedLibrary::any([&](const LoadedLibrary& library) {
      if (std::exchange(is_first, false) &&
          std::exchange(loads_, library.loads()) == library.loads())
        return true;
      if (seen_.emplace(library.path()).second && !is_part_of_pytorch(library) &&
          !library.mentions("elbowroom_install_") && test(library))
        found = library.path().empty() ? "the program" : library.file();
      return found.has_value();
    });
    return found;
  }

private:
  static bool is_part_of_pytorch(const LoadedLibrary& library) {
    constexpr auto kLibraries = std::to_array<std::string_view>(
        {"libtorch.", "libtorch_", "libc10", "libshm", "libcaffe2"});
    return library.path().find("torch/_C.") != std::string_view::npos ||
           std::ranges::any_of(kLibraries,
                               [&](auto start) { return library.file().starts_with(start); });
  }

  std::uint64_t loads_ = 0;
  std::unordered_set<std::string> seen_;
};

/// As a pybind11 extension does, with no operator in between.
inline bool takes_tensors_from_python(const LoadedLibrary& library) {
  return library.mentions("THPVariable") || library.mentions("type_casterIN2at6Tensor");
}

} // namespace elbowroom
