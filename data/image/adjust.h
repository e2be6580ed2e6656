// These functions change an image's colours in place, and give the bytes of their namesakes in
// Pillow's ImageOps and ImageEnhance.

#pragma once

#include "data/image/image.h"

namespace trainerd::inline data {

// These two treat each channel separately.
void autocontrast(ImageShape shape, Pixels pixels);
void equalize(ImageShape shape, Pixels pixels);

// This keeps the highest `bits` bits of each value.
void posterize(Pixels pixels, int bits);
// This inverts each value of `threshold` or more.
void solarize(Pixels pixels, double threshold);
// This adds to each value below 128. It is timm's, as Pillow has none.
void solarize_add(Pixels pixels, int addend);

// A factor of 1 changes nothing. A factor of 0 gives an image that is black, is all of its mean
// grey, has no colour, or is smoothed.
void adjust_brightness(Pixels pixels, float factor);
void adjust_contrast(ImageShape shape, Pixels pixels, float factor);
void adjust_saturation(ImageShape shape, Pixels pixels, float factor);
void adjust_sharpness(ImageShape shape, Pixels pixels, float factor);

}  // namespace trainerd::inline data
