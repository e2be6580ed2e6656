// This file reads --background and --pixel_range.

#include "base/error.h"
#include "base/text.h"
#include "daemon/config/data_options.h"

namespace trainerd::config {
namespace {

// Returns nothing unless `text` is `count` whole numbers from 0 to `most`, with commas between.
std::optional<std::vector<Index>> whole_numbers(const std::string& text, Index count, Index most) {
  std::vector<Index> numbers;
  for (const std::string& part : split(text, ',')) {
    const Index number = parse_number<Index>(trim(part)).value_or(-1);
    if (number < 0 || number > most) return std::nullopt;
    numbers.push_back(number);
  }
  return std::ssize(numbers) == count ? std::optional(numbers) : std::nullopt;
}

std::array<std::uint8_t, 3> background_of(const std::string& text) {
  const auto color = whole_numbers(text == "white"   ? "255,255,255"
                                   : text == "black" ? "0,0,0"
                                                     : text,
                                   3, 255);
  if (!color) {
    throw BadInput("--background takes white, black or R,G,B from 0 to 255, not '{}'",
                   printable(text));
  }
  const auto byte = [&](int channel) { return static_cast<std::uint8_t>((*color)[channel]); };
  return {byte(0), byte(1), byte(2)};
}

std::pair<Index, Index> range_of(const std::string& text) {
  const auto ends = whole_numbers(text, 2, 65'535);
  if (!ends || (*ends)[0] >= (*ends)[1]) {
    throw BadInput("--pixel_range takes LOW,HIGH from 0 to 65535, such as 0,4095, not '{}'",
                   printable(text));
  }
  return {(*ends)[0], (*ends)[1]};
}

}  // namespace

PixelOptions pixel_options_in(const Settings& s) {
  PixelOptions options;
  if (s.has("background")) options.background = background_of(s.text("background"));
  if (s.has("pixel_range")) options.range = range_of(s.text("pixel_range"));
  return options;
}

}  // namespace trainerd::config
