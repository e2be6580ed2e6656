// These functions decode, rotate, crop and resize an image in one pass.

#pragma once

#include <optional>

#include "data/image/codec.h"

namespace trainerd::inline data {

constexpr Index kMaxImageBytes = Index{128} << 20;

// This words the error for an image file that exceeds kMaxImageBytes.
std::string too_large_error(Index bytes);

// A StoredImage holds an encoded file, or raw pixels if `raw_shape` is set.
struct StoredImage {
  std::string bytes;
  std::optional<ImageShape> raw_shape{};
  std::string error{};  // If the image could not be read, this says why.
  PixelOptions pixel_options{};
};

// This detects the format from the first bytes and checks the size. It throws BadRecord.
std::unique_ptr<ImageReader> open_image(const StoredImage& image);
// This is the shape after EXIF rotation, as an image viewer shows it.
ImageShape upright_shape(const ImageReader& reader);

// A Crop is given in the coordinates of the upright image.
struct Crop {
  Region region;
  bool mirror = false;
  // The decoder may downscale as long as this many pixels remain per target pixel on each axis.
  double min_oversampling = 1;
  Interpolation interpolation = Interpolation::bilinear;
  // An exact crop has the bytes that Pillow gets by resizing the whole image and then cropping it.
  // So it is always decoded at full size.
  bool is_exact = false;
};

// This decodes only what the crop needs, and resizes it to the target. It throws BadRecord.
void decode(ImageReader& reader, const Crop& crop, ImageShape target, Pixels pixels);
std::vector<std::uint8_t> decode_whole(ImageReader& reader, ImageShape target);

}  // namespace trainerd::inline data
