// These functions tell whether an image comes out blank, and which setting would show its content.

#pragma once

#include "data/image/decode.h"

namespace trainerd::inline data {

// A ValueRange includes both of its ends.
struct ValueRange {
  std::uint16_t low = 0;
  std::uint16_t high = 0;

  bool operator==(const ValueRange&) const = default;
};

struct Appearance {
  enum class Background : std::uint8_t { none, white, black };

  bool is_blank = false;  // The image has one colour, or is nearly black.
  // The image has 16 bits and no --pixel_range, and ends up with few of the 256 levels.
  bool is_faint = false;
  Background shown_by = Background::none;  // A blank image is not blank on this background.
  std::optional<ValueRange> values{};      // A 16-bit image has about these values.
};

// This decodes the whole image, and again if it looks blank or has 16 bits. It throws BadRecord.
Appearance appearance_of(const StoredImage& image);

// Returns a --pixel_range for images with these values, or nothing if the default suits them.
std::optional<ValueRange> suitable_pixel_range(ValueRange seen);

}  // namespace trainerd::inline data
