#include "data/image/adjust.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

namespace trainerd::inline data {
namespace {

constexpr int kLevels = 256;
using Table = std::array<std::uint8_t, kLevels>;
using Histogram = std::array<Index, kLevels>;

std::uint8_t clamped(int value) { return static_cast<std::uint8_t>(std::clamp(value, 0, 255)); }

// A factor above 1 moves the value away from `neutral`.
std::uint8_t blended(int neutral, int value, float factor) {
  return clamped(
      static_cast<int>(static_cast<float>(neutral) + factor * static_cast<float>(value - neutral)));
}

// Pillow's weights have more bits than those of luma().
int gray_of(const std::uint8_t* rgb) {
  return (19'595 * rgb[0] + 38'470 * rgb[1] + 7'471 * rgb[2] + 0x8000) >> 16;
}

// This looks each value up in the table that `table_for` makes from its channel's histogram and
// from the range of levels that occur in it. A channel with only one level stays as it is.
template <class TableFor>
void remap_channels(ImageShape shape, Pixels pixels, const TableFor& table_for) {
  const Index size = shape.size();
  for (Index c = 0; c < shape.channels; ++c) {
    Histogram counts{};
    for (Index i = c; i < size; i += shape.channels) ++counts[pixels[i]];
    int darkest = 0;
    int lightest = kLevels - 1;
    while (darkest < lightest && counts[darkest] == 0) ++darkest;
    while (darkest < lightest && counts[lightest] == 0) --lightest;
    if (darkest == lightest) continue;
    const Table table = table_for(counts, darkest, lightest);
    for (Index i = c; i < size; i += shape.channels) pixels[i] = table[pixels[i]];
  }
}

}  // namespace

void autocontrast(ImageShape shape, Pixels pixels) {
  remap_channels(shape, pixels, [](const Histogram& /*counts*/, int darkest, int lightest) {
    const double scale = 255.0 / (lightest - darkest);
    Table table{};
    for (int level = darkest; level <= lightest; ++level)
      table[level] = clamped(static_cast<int>(level * scale - darkest * scale));
    return table;
  });
}

void equalize(ImageShape shape, Pixels pixels) {
  remap_channels(shape, pixels, [&](const Histogram& counts, int darkest, int lightest) {
    const Index per_level = (shape.height * shape.width - counts[lightest]) / 255;
    Table table{};
    Index darker = per_level / 2;
    for (int level = darkest; level <= lightest; darker += counts[level++])
      table[level] = per_level == 0 ? level : std::min<Index>(darker / per_level, 255);
    return table;
  });
}

void posterize(Pixels pixels, int bits) {
  const auto mask = static_cast<std::uint8_t>(0xFF00 >> bits);
  for (std::uint8_t& value : pixels) value &= mask;
}

void solarize(Pixels pixels, double threshold) {
  if (threshold > 255) return;
  const auto first = static_cast<std::uint8_t>(std::ceil(threshold));
  for (std::uint8_t& value : pixels) value = value < first ? value : 255 - value;
}

void solarize_add(Pixels pixels, int addend) {
  for (std::uint8_t& value : pixels) value = value < 128 ? clamped(value + addend) : value;
}

void adjust_brightness(Pixels pixels, float factor) {
  for (std::uint8_t& value : pixels) value = blended(0, value, factor);
}

void adjust_contrast(ImageShape shape, Pixels pixels, float factor) {
  Index sum = 0;
  for (Index i = 0; i < shape.size(); i += shape.channels)
    sum += shape.channels < 3 ? pixels[i] : gray_of(&pixels[i]);
  const Index area = shape.height * shape.width;
  const auto mean = static_cast<int>((2 * sum + area) / (2 * area));
  for (std::uint8_t& value : pixels) value = blended(mean, value, factor);
}

void adjust_saturation(ImageShape shape, Pixels pixels, float factor) {
  if (shape.channels < 3) return;
  // The second loop is apart from the first so that the compiler vectorizes it.
  std::vector<std::uint8_t> grays(pixels.begin(), pixels.end());
  std::uint8_t* neutral = grays.data();
  const Index size = shape.size();
  for (Index i = 0; i < size; i += shape.channels)
    neutral[i] = neutral[i + 1] = neutral[i + 2] = gray_of(&pixels[i]);
  for (Index i = 0; i < size; ++i) pixels[i] = blended(neutral[i], pixels[i], factor);
}

// The smoothed image weighs a pixel 5 times as much as each of its 8 neighbours. The outermost
// pixels lack some neighbours, and stay as they are.
void adjust_sharpness(ImageShape shape, Pixels pixels, float factor) {
  const std::vector<std::uint8_t> before(pixels.begin(), pixels.end());
  const Index step = shape.channels;
  const Index row_bytes = shape.width * step;
  for (Index y = 1; y + 1 < shape.height; ++y) {
    const std::uint8_t* row = &before[y * row_bytes];
    std::uint8_t* result = &pixels[y * row_bytes];
    const auto column = [=](Index i) { return row[i - row_bytes] + row[i] + row[i + row_bytes]; };
#pragma omp simd
    for (Index i = step; i < row_bytes - step; ++i) {
      const auto sum = static_cast<std::uint16_t>(column(i - step) + column(i) + column(i + step) +
                                                  4 * row[i] + 6);
      result[i] = blended(sum / 13, row[i], factor);
    }
  }
}

}  // namespace trainerd::inline data
