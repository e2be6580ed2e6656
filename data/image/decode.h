#pragma once

#include <optional>

#include "data/image/codec.h"

namespace trainerd {

constexpr Index kMostPixels = Index{1} << 26;
constexpr Index kMostImageBytes = Index{128} << 20;

// An image as it is stored: a file, or bare pixels of a known shape.
struct StoredImage {
  std::string bytes;
  std::optional<ImageShape> bare_shape{};
  std::string fault{};  // Why it could not be read, or "".
};

// Tells the format by its first bytes, and checks the size. Throws BadRecord.
std::unique_ptr<ImageReader> open_image(const StoredImage& image);
// As a viewer shows it, after EXIF's rotation.
ImageShape upright_shape(const ImageReader& reader);

// What to take of an upright image.
struct Crop {
  Region region;
  bool mirror = false;
  // The image may be shrunk while it is decoded, down to this many pixels for each target pixel.
  double least_detail = 1;
};

// Decodes no more than the crop needs, and scales it to the target. Throws BadRecord.
void decode(ImageReader& reader, const Crop& crop, ImageShape target, Pixels pixels);
// All of it, upright.
std::vector<std::uint8_t> decode_whole(ImageReader& reader, ImageShape target);

}  // namespace trainerd
