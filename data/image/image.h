#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <span>
#include <stdexcept>
#include <vector>

#include "base/index.h"

namespace trainerd {

struct ImageShape {
  Index channels = 0;
  Index height = 0;
  Index width = 0;

  Index size() const { return channels * height * width; }
  bool operator==(const ImageShape&) const = default;
};

// Rows of pixels, with each pixel's channels together.
using Pixels = std::span<std::uint8_t>;

// A part of an image. It need not begin or end at the edge of a pixel.
struct Region {
  double left = 0;
  double top = 0;
  double width = 0;
  double height = 0;
};

// Whole pixels of an image, with room after them for a vector load to overrun.
class Patch {
 public:
  Range columns;
  Range rows;
  Index channels = 0;

  void cover(Range new_columns, Range new_rows, Index new_channels) {
    constexpr Index kSlackBytes = 64;
    columns = new_columns;
    rows = new_rows;
    channels = new_channels;
    const Index bytes = rows.size() * row_bytes() + kSlackBytes;
    if (std::ssize(bytes_) < bytes) bytes_.resize(bytes);
  }
  Index row_bytes() const { return columns.size() * channels; }
  // Counted from the patch's own top.
  std::uint8_t* row(Index y) { return bytes_.data() + y * row_bytes(); }
  const std::uint8_t* row(Index y) const { return bytes_.data() + y * row_bytes(); }

 private:
  std::vector<std::uint8_t> bytes_;
};

// A fault of one record, which a run can go on without. The message follows the record's name.
class BadRecord : public std::runtime_error {
 public:
  template <class... Args>
  explicit BadRecord(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// ITU-R BT.601, as JPEG has it.
constexpr std::uint8_t luma(int red, int green, int blue) {
  return static_cast<std::uint8_t>((77 * red + 150 * green + 29 * blue + 128) >> 8);
}

}  // namespace trainerd
