#pragma once

#include "base/random.h"
#include "base/target.h"
#include "data/image/decode.h"

namespace trainerd {

// How training samples are varied. Each function below is a pure one of its draws.
struct Augmentation {
  enum class Cropping { none, random_resized, pad };

  Cropping cropping = Cropping::none;
  double least_crop_area = 0.08;  // As a share of the image.
  Index padding = 4;
  bool flip = false;
  double colour_jitter = 0;  // Brightness, contrast and saturation vary by this share.
  double hue_jitter = 0;     // In turns.
  double erasing = 0;        // A probability.
  double mixup = 0;          // The alphas of the beta distributions.
  double cutmix = 0;
  double label_smoothing = 0;
};

// Resizes so that the target is `share` of the image's shorter side, and takes the middle. The
// sizes are rounded as torchvision's Resize and CenterCrop round them.
Crop centre_crop(ImageShape image, ImageShape target, double share);
// Of 3/4 to 4/3 in aspect.
Crop random_resized_crop(ImageShape image, double least_area, Draws& draws);

// Pads with black, and crops back to size.
void shift(ImageShape shape, Pixels pixels, Index most_steps, Draws& draws);
void jitter_colours(ImageShape shape, Pixels pixels, const Augmentation& options, Draws& draws);
// Fills 2% to 33% of the image with noise.
void erase(ImageShape shape, Pixels pixels, Draws& draws);

// Mixup or cutmix: each sample gets a share of the one at the opposite end of the slice.
class Mixture {
 public:
  Mixture(ImageShape shape, const Augmentation& options, Draws& draws);

  float other_share() const { return other_share_; }
  void apply(Pixels first, Pixels second) const;

 private:
  ImageShape shape_;
  float other_share_ = 0;
  bool is_cut_ = false;
  Range columns_;
  Range rows_;
};

}  // namespace trainerd
