#include "data/image/decode.h"

#include <array>

#include "base/error.h"
#include "data/image/resize.h"
#include "data/image/taps.h"

namespace trainerd {
namespace {

class BareReader final : public ImageReader {
 public:
  BareReader(std::string_view bytes, ImageShape shape) : bytes_(bytes), shape_(shape) {}

  ImageShape shape() const override { return shape_; }
  void read(Index /*shrink*/, Range /*columns*/, Range /*rows*/, Index channels,
            Patch& patch) override {
    patch.cover({0, shape_.width}, {0, shape_.height}, channels);
    const auto* from = reinterpret_cast<const std::uint8_t*>(bytes_.data());
    if (channels == shape_.channels) {
      std::copy_n(from, shape_.size(), patch.row(0));
      return;
    }
    for (Index i = 0; i < shape_.height * shape_.width; ++i, from += shape_.channels) {
      const std::uint8_t grey = shape_.channels < 3 ? from[0] : luma(from[0], from[1], from[2]);
      for (Index c = 0; c < channels; ++c) {
        patch.row(0)[i * channels + c] = channels == 3 && shape_.channels > 3 ? from[c] : grey;
      }
    }
  }

 private:
  std::string_view bytes_;
  ImageShape shape_;
};

[[noreturn]] void refuse_format(std::string_view bytes) {
  if (bytes.empty()) throw BadRecord("is empty");
  const std::string_view brand = bytes.substr(std::min<std::size_t>(bytes.size(), 4));
  const char* format = bytes.starts_with("RIFF")                             ? "WebP"
                       : bytes.starts_with("GIF8")                           ? "GIF"
                       : bytes.starts_with("BM")                             ? "BMP"
                       : bytes.starts_with("II*") || bytes.starts_with("MM") ? "TIFF"
                       : brand.starts_with("ftyp")                           ? "HEIF or AVIF"
                                                                             : nullptr;
  if (format == nullptr) throw BadRecord("is neither a JPEG nor a PNG");
  throw BadRecord("is a {} image. Only JPEG and PNG are read", format);
}

// The upright image is the stored one, flipped in these ways and then perhaps transposed.
struct Turn {
  bool flips_columns;
  bool flips_rows;
  bool transposes;

  static Turn of(const ImageReader& reader) {
    constexpr std::array<Turn, 8> kTurns{{{false, false, false},
                                          {true, false, false},
                                          {true, true, false},
                                          {false, true, false},
                                          {false, false, true},
                                          {false, true, true},
                                          {true, true, true},
                                          {true, false, true}}};
    return kTurns.at(reader.orientation() - 1);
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
  // The columns are flipped already.
  void finish(ImageShape stored, const std::uint8_t* from, Pixels upright) const {
    for (Index y = 0; y < stored.height; ++y) {
      const Index row = flips_rows ? stored.height - 1 - y : y;
      for (Index x = 0; x < stored.width; ++x, from += stored.channels) {
        const Index place = transposes ? x * stored.height + row : row * stored.width + x;
        std::copy_n(from, stored.channels, &upright[place * stored.channels]);
      }
    }
  }
};

Index shrink_for(const ImageReader& reader, const Region& region, ImageShape target,
                 double least_detail) {
  const double detail = std::min(region.width / static_cast<double>(target.width),
                                 region.height / static_cast<double>(target.height));
  Index shrink = 1;
  while (shrink < reader.most_shrink() &&
         detail >= least_detail * 2 * static_cast<double>(shrink)) {
    shrink *= 2;
  }
  return shrink;
}

void decode_region(ImageReader& reader, Crop crop, ImageShape target, Pixels pixels) {
  constexpr Index kMostKeptBytes = Index{8} << 20;
  thread_local Patch patch;  // Fresh memory for each image would cost more than the resizing.
  const Index shrink = shrink_for(reader, crop.region, target, crop.least_detail);
  Region& region = crop.region;
  for (double* value : {&region.left, &region.top, &region.width, &region.height}) {
    *value /= static_cast<double>(shrink);
  }
  const ImageShape stored = reader.shape();
  reader.read(
      shrink, Taps::reach(region.left, region.width, ceil_div(stored.width, shrink), target.width),
      Taps::reach(region.top, region.height, ceil_div(stored.height, shrink), target.height),
      target.channels, patch);
  resize(patch, region, crop.mirror, target, pixels);
  if (patch.rows.size() * patch.row_bytes() > kMostKeptBytes) patch = {};
}

}  // namespace

std::unique_ptr<ImageReader> open_image(const StoredImage& image) {
  if (!image.fault.empty()) throw BadRecord("{}", image.fault);
  if (image.bare_shape) return std::make_unique<BareReader>(image.bytes, *image.bare_shape);
  if (!is_jpeg(image.bytes) && !is_png(image.bytes)) refuse_format(image.bytes);
  auto reader = is_jpeg(image.bytes) ? open_jpeg(image.bytes) : open_png(image.bytes);
  if (const ImageShape shape = reader->shape(); shape.height * shape.width > kMostPixels) {
    throw BadRecord("has {}x{} pixels, and the limit is {}", shape.width, shape.height,
                    kMostPixels);
  }
  return reader;
}

ImageShape upright_shape(const ImageReader& reader) {
  return Turn::of(reader).applied_to(reader.shape());
}

void decode(ImageReader& reader, const Crop& crop, ImageShape target, Pixels pixels) {
  ensure(std::ssize(pixels) == target.size(), "there is room for the image");
  Turn turn = Turn::of(reader);
  const Region region = turn.stored_region(crop.region, reader.shape());
  (turn.transposes ? turn.flips_rows : turn.flips_columns) ^= crop.mirror;
  const Crop stored_crop{region, turn.flips_columns, crop.least_detail};
  if (!turn.flips_rows && !turn.transposes) {
    return decode_region(reader, stored_crop, target, pixels);
  }
  std::vector<std::uint8_t> unturned(target.size());
  decode_region(reader, stored_crop, turn.applied_to(target), unturned);
  turn.finish(turn.applied_to(target), unturned.data(), pixels);
}

std::vector<std::uint8_t> decode_whole(ImageReader& reader, ImageShape target) {
  const ImageShape shape = upright_shape(reader);
  const Region all{0, 0, static_cast<double>(shape.width), static_cast<double>(shape.height)};
  std::vector<std::uint8_t> pixels(target.size());
  decode(reader, {all, false, 2}, target, pixels);
  return pixels;
}

}  // namespace trainerd
