// These are the augmentation policies RandAugment and TrivialAugment. A policy draws some ops for
// each image, and the draw depends only on its options, the image's size and the random stream.

#pragma once

#include <vector>

#include "base/random.h"
#include "data/image/warp.h"

namespace trainerd::inline data {

struct AutoAugment {
  enum class Policy {
    none,
    rand_augment,     // This is timm's rand-mM-nN-mstd0.5-inc1.
    trivial_augment,  // This is torchvision's TrivialAugmentWide.
  };

  Policy policy = Policy::none;
  double magnitude = 9;  // It is from 0 to 10. This and `ops` are RandAugment's.
  Index ops = 2;
  Color fill{};  // The corners that a rotation, a shear or a shift uncovers get this colour.
};

struct ImageOp {
  enum class Kind {
    autocontrast,
    equalize,
    invert,
    posterize,     // The amount is the number of bits to keep.
    solarize,      // The amount is the threshold.
    solarize_add,  // The amount is the addend.
    brightness,    // The amount of these four is a factor.
    contrast,
    saturation,
    sharpness,
    rotate,   // The amount is in degrees.
    shear_x,  // The amount of these two is a slope.
    shear_y,
    translate_x,  // The amount of these two is in pixels.
    translate_y,
  };

  Kind kind;
  double amount = 0;

  void apply(ImageShape shape, Pixels pixels, Interpolation interpolation, Color fill) const;
};

// Returns the ops for one image, in order. There may be none.
std::vector<ImageOp> draw_ops(const AutoAugment& options, ImageShape shape, RandomStream& random);

}  // namespace trainerd::inline data
