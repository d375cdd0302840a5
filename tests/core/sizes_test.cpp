#include "base/sizes.hpp"

#include <gtest/gtest.h>

namespace elbowroom {
namespace {

TEST(Sizes, AreReadAsPeopleTypeThem) {
  const std::vector<std::pair<const char*, Bytes>> cases{
      {"4GiB", 4 * kGiB},       {"4G", 4 * kGiB},
      {"4g", 4 * kGiB},         {"4 GB", 4'000'000'000},
      {"1.5gb", 1'500'000'000}, {"512Mi", 512 * kMiB},
      {" .5T\n", 512 * kGiB},   {"80%", 800},
      {"12345", 12345},         {"1e9", 1'000'000'000},
      {"1_000 bytes", 1000},    {"2\xC2\xA0KiB", 2048}};
  for (const auto& [text, size] : cases)
    EXPECT_EQ(parse_size(text, 1000), size) << text;
}

TEST(Sizes, AreRefusedWithTheCause) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {"1,5G", "comma"},   {"0", "greater than zero"}, {"-1G", "negative"}, {"lots", "number"},
      {"", "number"},      {"nan", "number"},          {"inf", "number"},   {"4X", "unit"},
      {"4Gbit", "unit"},   {"101%", "100%"},           {"1e30", "larger"},  {"1e999", "range"},
      {"0.1", "one byte"}, {"4\nG\n4", "'4?G?4'"}};
  for (const auto& [text, cause] : cases) {
    try {
      ADD_FAILURE() << text << " was read as " << parse_size(text, 1000);
    } catch (const std::invalid_argument& error) {
      EXPECT_NE(std::string(error.what()).find(cause), std::string::npos) << error.what();
    }
  }
}

TEST(Sizes, AreShownInThreeDigitsOrSo) {
  EXPECT_EQ(format_size(0), "0 B");
  EXPECT_EQ(format_size(640 * kMiB), "640 MiB");
  EXPECT_EQ(format_size(1945 * kMiB), "1.9 GiB");
  EXPECT_EQ(format_size(kGiB - 1), "1 GiB");
  EXPECT_EQ(format_size(SIZE_MAX), "16 EiB");
}

} // namespace
} // namespace elbowroom
