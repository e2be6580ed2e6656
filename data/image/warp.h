// This applies an affine map to an image, as Pillow's Image.transform does.

#pragma once

#include <array>
#include <cstdint>

#include "data/image/image.h"

namespace trainerd::inline data {

// A Color has a value for each channel that an image may have.
using Color = std::array<std::uint8_t, 4>;

// The result's point (x, y) comes from (xx * x + xy * y + x0, yx * x + yy * y + y0). The middle of
// the top left pixel is (0.5, 0.5).
struct AffineMap {
  double xx = 1;
  double xy = 0;
  double x0 = 0;
  double yx = 0;
  double yy = 1;
  double y0 = 0;

  // This turns the image counterclockwise about its centre.
  static AffineMap rotation(ImageShape shape, double degrees);
};

// A pixel that would come from outside the image gets the colour `fill`.
void warp(ImageShape shape, Pixels pixels, const AffineMap& map, Interpolation interpolation,
          Color fill);

}  // namespace trainerd::inline data
