#pragma once

#include "elbowroom/detail/address.hpp"

#include <string>
#include <string_view>

namespace elbowroom {

/// Reads a size as people type it: `4GiB`, `4g`, `1.5 GB`, `512Mi`, plain bytes, or `80%` of
/// `whole`. Throws `std::invalid_argument` with the cause.
Bytes parse_size(std::string_view text, Bytes whole);

/// Such as `640 MiB` or `1.9 GiB`.
std::string format_size(Bytes size);

} // namespace elbowroom
