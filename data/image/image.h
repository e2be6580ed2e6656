// This header defines the basic types for images and their pixels.

#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <span>
#include <stdexcept>
#include <vector>

#include "base/index.h"

namespace trainerd::inline data {

struct ImageShape {
  Index channels = 0;
  Index height = 0;
  Index width = 0;

  Index size() const { return channels * height * width; }
  bool operator==(const ImageShape&) const = default;
};

// Pixels are in HWC order.
using Pixels = std::span<std::uint8_t>;

enum class Interpolation { bilinear, bicubic };

// A Region is a rectangle of an image, in fractional pixel coordinates.
struct Region {
  double left = 0;
  double top = 0;
  double width = 0;
  double height = 0;
};

// A Patch holds a decoded rectangle of an image, with padding that SIMD loads may overrun.
class Patch {
 public:
  Range columns;
  Range rows;
  Index channels = 0;

  void reset(Range new_columns, Range new_rows, Index new_channels) {
    constexpr Index kSlackBytes = 64;
    columns = new_columns;
    rows = new_rows;
    channels = new_channels;
    const Index bytes = rows.size() * row_bytes() + kSlackBytes;
    if (std::ssize(bytes_) < bytes) bytes_.resize(bytes);
  }
  Index row_bytes() const { return columns.size() * channels; }
  // `y` counts from the top of the patch, not of the image.
  std::uint8_t* row(Index y) { return bytes_.data() + y * row_bytes(); }
  const std::uint8_t* row(Index y) const { return bytes_.data() + y * row_bytes(); }

 private:
  std::vector<std::uint8_t> bytes_;
};

// BadRecord means that one sample is corrupt and can be skipped. Its text is printed after the
// sample's name, so it begins with a verb.
class BadRecord : public std::runtime_error {
 public:
  template <class... Args>
  explicit BadRecord(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// The weights are those of ITU-R BT.601, which JPEG uses.
constexpr std::uint8_t luma(int red, int green, int blue) {
  return static_cast<std::uint8_t>((77 * red + 150 * green + 29 * blue + 128) >> 8);
}

}  // namespace trainerd::inline data
