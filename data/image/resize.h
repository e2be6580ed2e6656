#pragma once

#include "data/image/image.h"

namespace trainerd {

// Scales a region of the patch's image to the target's size, with antialiasing. The patch must hold
// what Taps::reach says.
void resize(const Patch& patch, const Region& region, bool mirror, ImageShape target,
            Pixels pixels);

// A plane of floats for each channel, of pixel * scale + offset.
void to_planes(ImageShape shape, const std::uint8_t* pixels, float scale, float offset,
               float* planes);

}  // namespace trainerd
