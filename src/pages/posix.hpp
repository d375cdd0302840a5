#pragma once

#include "elbowroom/detail/address.hpp"

#include <optional>
#include <string>
#include <utility>

namespace elbowroom {

/// Owns a file descriptor.
class Descriptor {
public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  [[nodiscard]] int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

private:
  int number_ = -1;
};

/// Owns private anonymous memory, which costs nothing until it is touched and starts as zeros.
class ScratchMapping {
public:
  /// Empty when the system refuses.
  explicit ScratchMapping(Bytes size);
  ScratchMapping(const ScratchMapping&) = delete;
  ScratchMapping& operator=(const ScratchMapping&) = delete;
  ~ScratchMapping();

  [[nodiscard]] AddressRange range() const { return range_; }
  [[nodiscard]] void* data() const { return pointer_to(range_.begin); }
  explicit operator bool() const { return !range_.empty(); }

  /// For when the mapping has been moved away.
  void disown() { range_ = {}; }

private:
  AddressRange range_{};
};

/// The kernel's own page size: the unit of protection and of direct I/O.
Bytes system_page_size();

[[nodiscard]] bool protect(AddressRange range, int protection);
bool advise(AddressRange range, int advice);

std::optional<std::string> read_text(const std::string& path);
std::string error_text(int error_number);

} // namespace elbowroom
