// This resize gives the bytes of Pillow's, on which published checkpoints were evaluated.

#pragma once

#include "data/image/resampling.h"

namespace trainerd::inline data {

// It takes the arguments of resize(). As Pillow does, it resizes the rows first, rounds them to
// bytes, and has fixed-point weights. That is slower than resize() when it shrinks an image.
void resize_exactly(const Patch& patch, const Resampling& rows, const Resampling& columns,
                    bool mirror, Pixels pixels);

}  // namespace trainerd::inline data
