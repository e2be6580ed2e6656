#pragma once

#include "base/pixel_scaling.h"
#include "data/image/image.h"

namespace trainerd {

// Scales a region of the patch's image to the target's size, with antialiasing. The patch must hold
// what Taps::reach says.
void resize(const Patch& patch, const Region& region, bool mirror, ImageShape target,
            Pixels pixels);

// A plane of floats for each channel.
void to_planes(ImageShape shape, const std::uint8_t* pixels, PixelScaling scaling, float* planes);

}  // namespace trainerd
