#include "base/sizes.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <stdexcept>

namespace elbowroom {
namespace {

constexpr std::string_view kPrefixes = "kmgtp";

/// Lower case, without the spaces at its ends. Takes the no-break spaces of pasted text as spaces.
std::string normalised(std::string_view text) {
  std::string result(text);
  for (const std::string_view space : {"\xC2\xA0", "\xE2\x80\xAF"})
    for (std::size_t at = 0; (at = result.find(space)) != std::string::npos;)
      result.replace(at, space.size(), " ");
  for (char& letter : result)
    if (letter >= 'A' && letter <= 'Z')
      letter = static_cast<char>(letter - 'A' + 'a');
  result.erase(0, result.find_first_not_of(" \t\r\n"));
  result.erase(result.find_last_not_of(" \t\r\n") + 1);
  return result;
}

std::optional<double> unit_size(std::string_view unit, Bytes whole) {
  if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes")
    return 1;
  if (unit == "%")
    return static_cast<double>(whole) / 100;
  const std::size_t prefix = kPrefixes.find(unit.front());
  const std::string_view rest = unit.substr(1);
  if (prefix == std::string_view::npos ||
      !(rest.empty() || rest == "i" || rest == "ib" || rest == "b"))
    return std::nullopt;
  return std::pow(rest == "b" ? 1000.0 : 1024.0, static_cast<double>(prefix + 1));
}

} // namespace

Bytes parse_size(std::string_view text, Bytes whole) {
  const auto refuse = [&](const std::string& cause) {
    std::string shown(text.substr(0, 80));
    std::replace_if(
        shown.begin(), shown.end(), [](char letter) { return letter < ' ' || letter > '~'; }, '?');
    return std::invalid_argument("'" + shown + "' is not a size: " + cause);
  };
  std::string plain = normalised(text);
  std::erase(plain, '_');
  if (plain.find(',') != std::string::npos)
    throw refuse("it has a comma; write a decimal point, as in 1.5G, and no thousands separator");

  double number = 0;
  const char* const end = plain.data() + plain.size();
  const auto parsed = std::from_chars(plain.data(), end, number);
  if (parsed.ec == std::errc::result_out_of_range)
    throw refuse("its number is out of range");
  if (parsed.ec != std::errc() || !std::isfinite(number))
    throw refuse("it must start with a number, as in 4GiB, 512M or 80%");

  const std::string unit = normalised({parsed.ptr, end});
  const auto multiplier = unit_size(unit, whole);
  if (!multiplier)
    throw refuse("its unit is unknown; use K, M, G or T, alone or with iB or B, or %");
  if (number < 0)
    throw refuse("it is negative; a size must be greater than zero");
  if (unit == "%" && number > 100)
    throw refuse("it is more than 100% of the machine's memory");
  const double bytes = number * *multiplier;
  if (bytes < 1)
    throw refuse("it must be greater than zero, and at least one byte");
  if (bytes > 0x1p60)
    throw refuse("it is larger than any machine");
  return static_cast<Bytes>(std::round(bytes));
}

std::string format_size(Bytes size) {
  constexpr std::array kUnits{" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"};
  std::size_t unit = 0;
  while (unit + 1 < kUnits.size() && size >> (10 * unit) >= 1023)
    ++unit;
  const double value = std::ldexp(static_cast<double>(size), -10 * static_cast<int>(unit));
  const long tenths = std::lround(value * 10);
  if (tenths >= 1000 || tenths % 10 == 0)
    return std::to_string(std::lround(value)) + kUnits[unit];
  return std::to_string(tenths / 10) + "." + std::to_string(tenths % 10) + kUnits[unit];
}

} // namespace elbowroom
