// These are the data augmentations. Each depends only on its arguments and its random stream.

#pragma once

#include "base/random.h"
#include "base/target.h"
#include "data/image/decode.h"
#include "data/loading/auto_augment.h"

namespace trainerd::inline data {

struct Augmentation {
  enum class Cropping { none, random_resized, pad };

  Cropping cropping = Cropping::none;
  double min_crop_area = 0.08;  // This is a fraction of the image's area.
  Index padding = 4;
  bool flip = false;
  double color_jitter = 0;  // Brightness, contrast and saturation vary by this fraction.
  double hue_jitter = 0;    // The hue varies by this fraction of a full turn.
  double erasing = 0;       // This is the probability of RandomErasing.
  double mixup = 0;         // This and `cutmix` are the alphas of Beta distributions.
  double cutmix = 0;
  double label_smoothing = 0;
  AutoAugment auto_augment{};
  double crop_aspect = 1;  // The width over the height of random crops varies around this.

  bool changes_pixels() const {
    return cropping != Cropping::none || flip || auto_augment.policy != AutoAugment::Policy::none ||
           color_jitter + hue_jitter + erasing + mixup + cutmix > 0;
  }
};

// The mode says how an image is resized and cropped when there is no random crop.
enum class CropMode {
  center,        // This is torchvision's Resize and CenterCrop, with the same rounding.
  center_floor,  // The crop's offset is rounded down, as transformers' image processors do.
  squash,        // The resize disregards the image's aspect ratio.
  letterbox,  // The whole image keeps its aspect ratio and is padded, as by Pillow's ImageOps.pad.
};

inline bool keeps_whole_image(CropMode mode) {
  return mode == CropMode::squash || mode == CropMode::letterbox;
}

// The crop covers `fraction` of the image's shorter side, or of both sides if the mode keeps the
// whole image. A letterbox's region reaches past the image, and needs paint_letterbox afterwards.
Crop center_crop(ImageShape image, ImageShape target, double fraction,
                 CropMode mode = CropMode::center);
// This paints the parts of a decoded letterbox that the image does not cover.
void paint_letterbox(ImageShape image, ImageShape target, bool mirror, Color color, Pixels pixels);
// This is torchvision's RandomResizedCrop, with aspect ratios from 3/4 to 4/3 of `aspect`.
Crop random_resized_crop(ImageShape image, double min_area, RandomStream& random,
                         double aspect = 1);

// This is torchvision's RandomCrop with black padding.
void random_shift(ImageShape shape, Pixels pixels, Index padding, RandomStream& random);
void jitter_colors(ImageShape shape, Pixels pixels, const Augmentation& options,
                   RandomStream& random);
// This fills a box of 2% to 33% of the image with noise.
void random_erase(ImageShape shape, Pixels pixels, RandomStream& random);

// A SampleMixer applies one random draw of mixup or CutMix to pairs of images.
class SampleMixer {
 public:
  SampleMixer(ImageShape shape, const Augmentation& options, RandomStream& random);

  float other_share() const { return other_share_; }
  void apply(Pixels first, Pixels second) const;

 private:
  ImageShape shape_;
  float other_share_ = 0;
  bool is_cutmix_ = false;
  Range columns_;
  Range rows_;
};

}  // namespace trainerd::inline data
