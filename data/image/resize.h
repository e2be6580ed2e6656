// These functions resize and convert pixels with SIMD instructions.

#pragma once

#include "base/pixel_scaling.h"
#include "data/image/resampling.h"

namespace trainerd::inline data {

// Taps holds the weights of a resize along one axis.
struct Taps {
  explicit Taps(const Resampling& axis, bool reversed = false);

  Index count;
  std::vector<Index> first;
  std::vector<float> weights;
};

// This resizes a part of an image, with antialiasing. The patch must cover each source_range().
void resize(const Patch& patch, const Resampling& rows, const Resampling& columns, bool mirror,
            Pixels pixels);

// This converts HWC bytes to scaled CHW floats.
void to_planes(ImageShape shape, const std::uint8_t* pixels, PixelScaling scaling, float* planes);

}  // namespace trainerd::inline data
