// A Raster is what an image library decodes: samples of 8 or 16 bits, perhaps with alpha. This file
// turns one into the 8-bit pixels without alpha that the loader works on.

#pragma once

#include <array>
#include <optional>

#include "data/image/image.h"

namespace trainerd::inline data {

// PixelOptions say how an image's own pixels become 8-bit ones with no alpha channel.
struct PixelOptions {
  std::optional<std::array<std::uint8_t, 3>> background{};  // Without it, alpha is dropped.
  // These 16-bit values become 0 and 255. Without them, the range is 0 to 65,535.
  std::optional<std::pair<Index, Index>> range{};

  // A gray image gains color if a colored background shows through it.
  Index channels_of(bool has_color, bool has_alpha) const;
};

struct Raster {
  enum class Alpha { none, straight, premultiplied };

  const void* samples = nullptr;  // It points to the top left pixel.
  bool is_16_bit = false;         // The samples are in the host's byte order.
  Index colors = 3;               // It is 1 or 3. The alpha sample follows the colors.
  Alpha alpha = Alpha::none;
  bool is_white_zero = false;
  // These count samples, from one row, pixel or channel to the next.
  Index row_step = 0;
  Index pixel_step = 0;
  Index channel_step = 1;

  // This describes rows of 8-bit RGBA pixels with no padding.
  static Raster of_rgba(const void* samples, Index width, bool has_alpha);

  // This fills `patch` with the given part of the raster, in 1 or 3 channels.
  void convert(const PixelOptions& options, Range columns, Range rows, Index channels,
               Patch& patch) const;
};

}  // namespace trainerd::inline data
