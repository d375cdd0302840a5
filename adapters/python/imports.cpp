#include "imports.hpp"

#include "os/posix.hpp"

#include <link.h>
#include <sys/mman.h>

#include <span>
#include <vector>

namespace elbowroom {
namespace {

/// The slots through which a library calls other libraries' functions.
class Imports {
public:
  explicit Imports(const dl_phdr_info& library) : base_(library.dlpi_addr) {
    for (const auto& segment : std::span(library.dlpi_phdr, library.dlpi_phnum)) {
      const auto range = AddressRange::sized(base_ + segment.p_vaddr, segment.p_memsz);
      if (segment.p_type == PT_DYNAMIC)
        dynamic_ = static_cast<const ElfW(Dyn)*>(pointer_to(range.begin));
      if (segment.p_type == PT_GNU_RELRO)
        read_only_ = {round_down(range.begin, system_page_size()),
                      round_down(range.end, system_page_size())};
    }
  }

  /// A library that was built with `-fno-plt` has the slot among its other relocations.
  [[nodiscard]] bool redirect(std::string_view name, void* function) const {
    const auto* const symbols = table<ElfW(Sym)>(DT_SYMTAB);
    const auto* const names = table<char>(DT_STRTAB);
    for (const auto& [start, size] : {std::pair(DT_JMPREL, DT_PLTRELSZ), {DT_RELA, DT_RELASZ}}) {
      for (const auto& each :
           std::span(table<ElfW(Rela)>(start), entry(size) / sizeof(ElfW(Rela)))) {
        const auto symbol = ELF64_R_SYM(each.r_info);
        if (symbol != 0 && name == names + symbols[symbol].st_name)
          return write(base_ + each.r_offset, function);
      }
    }
    return false;
  }

private:
  [[nodiscard]] Address entry(ElfW(Sxword) tag) const {
    for (const auto* each = dynamic_; each != nullptr && each->d_tag != DT_NULL; ++each)
      if (each->d_tag == tag)
        return each->d_un.d_ptr;
    return 0;
  }

  /// glibc makes these addresses absolute, and other loaders do not.
  template <class Item>
  [[nodiscard]] const Item* table(ElfW(Sxword) tag) const {
    const Address address = entry(tag);
    return static_cast<const Item*>(pointer_to(address < base_ ? base_ + address : address));
  }

  [[nodiscard]] bool write(Address slot, void* function) const {
    const bool is_protected = read_only_.contains(slot);
    if (is_protected && !protect(read_only_, PROT_READ | PROT_WRITE))
      return false;
    *static_cast<void**>(pointer_to(slot)) = function;
    if (is_protected)
      (void)protect(read_only_, PROT_READ);
    return true;
  }

  Address base_;
  const ElfW(Dyn) * dynamic_ = nullptr;
  AddressRange read_only_{};
};

} // namespace

bool redirect_import(std::string_view library, std::string_view name, void* function) {
  std::vector<dl_phdr_info> loaded;
  ::dl_iterate_phdr(
      [](dl_phdr_info* each, std::size_t /*size*/, void* all) {
        static_cast<decltype(loaded)*>(all)->push_back(*each);
        return 0;
      },
      &loaded);
  bool is_done = false;
  for (const dl_phdr_info& each : loaded) {
    const std::string_view path = each.dlpi_name;
    if (library.empty() ? &each == &loaded.front() : path.find(library) != std::string_view::npos)
      is_done = Imports(each).redirect(name, function) || is_done;
  }
  return is_done;
}

} // namespace elbowroom
