#include "data/discovery/audit_blanks.h"

#include <algorithm>
#include <bit>

namespace trainerd::inline data {
namespace {

constexpr int kFewLevels = 32;  // This is what the default scaling leaves of 13 bits.
constexpr int kMaxValue = 65'535;
constexpr int kValuesPerLevel = 257;

// Levels describe 8-bit pixels.
struct Levels {
  int lowest = 255;
  int highest = 0;
  int contrast = 0;  // It is the largest difference within one channel.

  static Levels of(std::span<const std::uint8_t> pixels, Index channels) {
    Levels all;
    for (Index channel = 0; channel < channels; ++channel) {
      int low = 255;
      int high = 0;
      for (Index i = channel; i < std::ssize(pixels); i += channels) {
        low = std::min<int>(low, pixels[i]);
        high = std::max<int>(high, pixels[i]);
      }
      all = {std::min(all.lowest, low), std::max(all.highest, high),
             std::max(all.contrast, high - low)};
    }
    return all;
  }

  bool is_blank() const { return contrast <= 1 || highest <= kFewLevels; }
};

// This decodes at full size, because shrinking would average away thin lines and stars.
Levels levels_with(StoredImage image, const PixelOptions& options) {
  image.pixel_options = options;
  const std::unique_ptr<ImageReader> reader = open_image(image);
  const ImageShape shape = reader->shape();
  Patch patch;
  reader->read(1, {0, shape.width}, {0, shape.height}, shape.channels, patch);
  return Levels::of({patch.row(0), patch.row(patch.rows.size())}, shape.channels);
}

// Decoders give only 8 bits. So the default scaling finds the 16-bit values roughly, and a second
// decode that stretches those finds them closely.
ValueRange values_of(const StoredImage& image, const Levels& rough) {
  const int low = std::max(0, (rough.lowest - 1) * kValuesPerLevel);
  const int high = std::min(kMaxValue, (rough.highest + 1) * kValuesPerLevel);
  const Levels close = rough.highest - rough.lowest > 2 * kFewLevels
                           ? Levels{.lowest = 0, .highest = 255}
                           : levels_with(image, {.range = std::pair<Index, Index>(low, high)});
  const auto value_at = [&](int level) {
    return static_cast<std::uint16_t>(low + (level * (high - low) + 127) / 255);
  };
  return {value_at(close.lowest), value_at(close.highest)};
}

Appearance::Background background_that_shows(const StoredImage& image) {
  const auto shows_on = [&](std::uint8_t level) {
    PixelOptions options = image.pixel_options;
    options.background = {level, level, level};
    return !levels_with(image, options).is_blank();
  };
  using enum Appearance::Background;
  return shows_on(255) ? white : shows_on(0) ? black : none;
}

}  // namespace

Appearance appearance_of(const StoredImage& image) {
  const std::unique_ptr<ImageReader> reader = open_image(image);
  const bool has_alpha = reader->has_alpha();
  const bool is_16_bit = reader->is_16_bit();
  // A thumbnail is quick to decode, and clears nearly every image that is not blank.
  if (!is_16_bit && !Levels::of(decode_whole(*reader, {1, 8, 8}), 1).is_blank()) return {};

  const PixelOptions& options = image.pixel_options;
  const Levels levels = levels_with(image, options);
  Appearance appearance{.is_blank = levels.is_blank()};
  if (is_16_bit) {
    const bool is_default = !options.range && !options.background;
    appearance.values = values_of(image, is_default ? levels : levels_with(image, {}));
    appearance.is_faint = !options.range && levels.contrast <= kFewLevels;
  }
  if (appearance.is_blank && has_alpha) appearance.shown_by = background_that_shows(image);
  return appearance;
}

std::optional<ValueRange> suitable_pixel_range(ValueRange seen) {
  // Values that start near 0 come from a sensor with some number of bits, whose whole range also
  // suits the images that were not seen. The measured values may be up to 1% too high.
  if (seen.low <= seen.high / 4) {
    const unsigned levels = std::bit_ceil(seen.high - seen.high / 100U + 1);
    seen = {0, static_cast<std::uint16_t>(levels - 1)};
  }
  const int span = seen.high - seen.low;
  return span > 0 && span <= kMaxValue / 2 ? std::optional(seen) : std::nullopt;
}

}  // namespace trainerd::inline data
