#include "data/image/decode.h"

#include "base/error.h"
#include "base/text.h"
#include "data/image/exact_resize.h"
#include "data/image/resize.h"

namespace trainerd::inline data {
namespace {

class RawReader final : public ImageReader {
 public:
  RawReader(std::string_view bytes, ImageShape shape) : bytes_(bytes), shape_(shape) {}

  ImageShape shape() const override { return shape_; }
  void read(Index /*downscale*/, Range /*columns*/, Range /*rows*/, Index channels,
            Patch& patch) override {
    patch.reset({0, shape_.width}, {0, shape_.height}, channels);
    const auto* from = reinterpret_cast<const std::uint8_t*>(bytes_.data());
    if (channels == shape_.channels) {
      std::copy_n(from, shape_.size(), patch.row(0));
      return;
    }
    for (Index i = 0; i < shape_.height * shape_.width; ++i, from += shape_.channels) {
      const std::uint8_t gray = shape_.channels < 3 ? from[0] : luma(from[0], from[1], from[2]);
      for (Index c = 0; c < channels; ++c) {
        patch.row(0)[i * channels + c] = channels == 3 && shape_.channels > 3 ? from[c] : gray;
      }
    }
  }

 private:
  std::string_view bytes_;
  ImageShape shape_;
};

// The upright image is the stored one, flipped in these ways and then perhaps transposed.
struct ExifTransform {
  bool flips_columns;
  bool flips_rows;
  bool transposes;

  static ExifTransform of(const ImageReader& reader) {
    const int n = reader.orientation();
    return {.flips_columns = n == 2 || n == 3 || n == 7 || n == 8,
            .flips_rows = n == 3 || n == 4 || n == 6 || n == 7,
            .transposes = n >= 5};
  }

  ImageShape applied_to(ImageShape shape) const {
    return transposes ? ImageShape{shape.channels, shape.width, shape.height} : shape;
  }
  Region stored_region(Region region, ImageShape stored) const {
    if (transposes) region = {region.top, region.left, region.height, region.width};
    if (flips_columns) region.left = static_cast<double>(stored.width) - region.left - region.width;
    if (flips_rows) region.top = static_cast<double>(stored.height) - region.top - region.height;
    return region;
  }
  // resize() has already flipped the columns.
  void make_upright(ImageShape stored, const std::uint8_t* from, Pixels upright) const {
    for (Index y = 0; y < stored.height; ++y) {
      const Index row = flips_rows ? stored.height - 1 - y : y;
      for (Index x = 0; x < stored.width; ++x, from += stored.channels) {
        const Index position = transposes ? x * stored.height + row : row * stored.width + x;
        std::copy_n(from, stored.channels, &upright[position * stored.channels]);
      }
    }
  }
};

Index downscale_for(const ImageReader& reader, const Region& region, ImageShape target,
                    double min_oversampling) {
  const double oversampling = std::min(region.width / static_cast<double>(target.width),
                                       region.height / static_cast<double>(target.height));
  Index downscale = 1;
  while (downscale < reader.max_downscale() &&
         oversampling >= min_oversampling * 2 * static_cast<double>(downscale)) {
    downscale *= 2;
  }
  return downscale;
}

void decode_region(ImageReader& reader, Crop crop, ImageShape target, Pixels pixels) {
  constexpr Index kMaxKeptBytes = Index{8} << 20;
  thread_local Patch patch;  // Allocating for each image would cost more than the resize.
  const Index downscale =
      crop.is_exact ? 1 : downscale_for(reader, crop.region, target, crop.min_oversampling);
  Region& region = crop.region;
  for (double* value : {&region.left, &region.top, &region.width, &region.height}) {
    *value /= static_cast<double>(downscale);
  }
  const ImageShape stored = reader.shape();
  const Resampling rows{region.top, region.height, ceil_div(stored.height, downscale),
                        target.height, crop.interpolation};
  const Resampling columns{region.left, region.width, ceil_div(stored.width, downscale),
                           target.width, crop.interpolation};
  reader.read(downscale, columns.source_range(), rows.source_range(), target.channels, patch);
  const bool is_whole = patch.columns == Range{0, target.width} &&
                        patch.rows == Range{0, target.height} &&
                        region.width == static_cast<double>(target.width) &&
                        region.height == static_cast<double>(target.height);
  if (is_whole && !crop.mirror) {
    std::copy_n(patch.row(0), target.size(), pixels.begin());
  } else if (crop.is_exact) {
    resize_exactly(patch, rows, columns, crop.mirror, pixels);
  } else {
    resize(patch, rows, columns, crop.mirror, pixels);
  }
  if (patch.rows.size() * patch.row_bytes() > kMaxKeptBytes) patch = {};
}

}  // namespace

std::string too_large_error(Index bytes) {
  return fmt::format("is {}, but the limit is {}", format_bytes(bytes),
                     format_bytes(kMaxImageBytes));
}

std::unique_ptr<ImageReader> open_image(const StoredImage& image) {
  if (!image.error.empty()) throw BadRecord("{}", image.error);
  if (image.raw_shape) return std::make_unique<RawReader>(image.bytes, *image.raw_shape);
  constexpr Index kMaxSide = 1'000'000;  // libpng has the same limit.
  auto reader = open_image_file(image.bytes, image.pixel_options);
  const auto [channels, height, width] = reader->shape();
  if (height <= 0 || width <= 0) throw BadRecord("has no pixels");
  if (height > kMaxPixels / width) {
    throw BadRecord("has {}x{} pixels, but the limit is {}", width, height, kMaxPixels);
  }
  if (std::max(height, width) > kMaxSide) {
    throw BadRecord("has {}x{} pixels, but the limit for a side is {}", width, height, kMaxSide);
  }
  return reader;
}

ImageShape upright_shape(const ImageReader& reader) {
  return ExifTransform::of(reader).applied_to(reader.shape());
}

void decode(ImageReader& reader, const Crop& crop, ImageShape target, Pixels pixels) {
  ensure(std::ssize(pixels) == target.size(), "there is room for the image");
  ExifTransform transform = ExifTransform::of(reader);
  const Region region = transform.stored_region(crop.region, reader.shape());
  (transform.transposes ? transform.flips_rows : transform.flips_columns) ^= crop.mirror;
  Crop stored_crop = crop;
  stored_crop.region = region;
  stored_crop.mirror = transform.flips_columns;
  if (!transform.flips_rows && !transform.transposes) {
    return decode_region(reader, stored_crop, target, pixels);
  }
  std::vector<std::uint8_t> stored_pixels(target.size());
  decode_region(reader, stored_crop, transform.applied_to(target), stored_pixels);
  transform.make_upright(transform.applied_to(target), stored_pixels.data(), pixels);
}

std::vector<std::uint8_t> decode_whole(ImageReader& reader, ImageShape target) {
  const ImageShape shape = upright_shape(reader);
  const Region all{0, 0, static_cast<double>(shape.width), static_cast<double>(shape.height)};
  std::vector<std::uint8_t> pixels(target.size());
  decode(reader, {all, false, 2}, target, pixels);
  return pixels;
}

}  // namespace trainerd::inline data
