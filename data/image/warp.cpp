// Highway compiles this file once for each instruction set.

#include "data/image/warp.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <vector>

#include "base/error.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "data/image/warp.cpp"
#include <hwy/foreach_target.h>
// The other Highway headers must come after foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace trainerd::inline data::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr Index kMaxChannels = std::tuple_size_v<Color>;
constexpr Index kSlack = 32;

// The weights are for a point that lies `d` past the last tap of the first half. Pillow's warps use
// Keys's cubic with a = -1, unlike its resize.
template <Index Taps>
HWY_INLINE std::array<float, Taps> weights_at(float d) {
  const float e = 1 - d;
  if constexpr (Taps == 2) {
    return {e, d};
  } else {
    const float before = d * e * e;
    const float after = d * d * e;
    return {-before, e + before, d + after, -after};
  }
}

// The lanes first hold a row of the window, and then the channels of one pixel. Multiplies and adds
// are not fused, so that every instruction set gives the same bytes.
template <Index Taps>
HWY_INLINE void interpolate(const std::uint8_t* window, Index row_bytes, Index channels, float dx,
                            float dy, float* HWY_RESTRICT pixel) {
  const hn::CappedTag<float, Taps * kMaxChannels> row;
  const hn::RebindToSigned<decltype(row)> integers;
  const hn::Rebind<std::uint8_t, decltype(row)> bytes;
  const std::array<float, Taps> down = weights_at<Taps>(dy);
  alignas(64) std::array<float, Taps * kMaxChannels> blend;
  for (Index i = 0; i < Taps * kMaxChannels; i += static_cast<Index>(hn::Lanes(row))) {
    auto sum = hn::Zero(row);
    for (Index tap = 0; tap < Taps; ++tap) {
      const auto values = hn::PromoteTo(integers, hn::LoadU(bytes, window + tap * row_bytes + i));
      sum = hn::Add(sum, hn::Mul(hn::ConvertTo(row, values), hn::Set(row, down[tap])));
    }
    hn::Store(sum, row, &blend[i]);
  }

  // Pillow truncates. Without this margin, rounding errors would darken flat areas by one level.
  constexpr float kMargin = 0x1p-10F;
  const hn::CappedTag<float, kMaxChannels> color;
  const std::array<float, Taps> across = weights_at<Taps>(dx);
  for (Index c = 0; c < kMaxChannels; c += static_cast<Index>(hn::Lanes(color))) {
    auto sum = hn::Set(color, kMargin);
    for (Index tap = 0; tap < Taps; ++tap) {
      sum = hn::Add(
          sum, hn::Mul(hn::LoadU(color, &blend[tap * channels + c]), hn::Set(color, across[tap])));
    }
    hn::StoreU(sum, color, pixel + c);
  }
}

// The copy repeats the outermost pixels `border` times, so that no window has to be clipped.
std::vector<std::uint8_t> with_border(ImageShape shape, const std::uint8_t* pixels, Index border) {
  const Index row_bytes = shape.width * shape.channels;
  std::vector<std::uint8_t> copy(
      (shape.height + 2 * border) * (shape.width + 2 * border) * shape.channels + kSlack);
  std::uint8_t* to = copy.data();
  for (Index y = -border; y < shape.height + border; ++y) {
    const std::uint8_t* row = pixels + std::clamp<Index>(y, 0, shape.height - 1) * row_bytes;
    for (Index i = 0; i < border; ++i) to = std::copy_n(row, shape.channels, to);
    to = std::copy_n(row, row_bytes, to);
    for (Index i = 0; i < border; ++i)
      to = std::copy_n(row + row_bytes - shape.channels, shape.channels, to);
  }
  return copy;
}

template <Index Taps>
void warp_with(ImageShape shape, std::uint8_t* pixels, AffineMap map, Color fill) {
  const std::vector<std::uint8_t> source = with_border(shape, pixels, Taps / 2);
  const Index source_row_bytes = (shape.width + Taps) * shape.channels;
  const Index row_bytes = shape.width * shape.channels;
  std::array<float, kMaxChannels> outside{};
  std::ranges::copy(fill, outside.begin());
  std::vector<float> values(row_bytes + kSlack);
  std::vector<std::uint8_t> bytes(row_bytes + kSlack);
  for (Index y = 0; y < shape.height; ++y) {
    const double row = static_cast<double>(y) + 0.5;
    // The next pixel overwrites what this one stores for the channels that the image lacks.
    float* pixel = values.data();
    for (Index x = 0; x < shape.width; ++x, pixel += shape.channels) {
      const double column = static_cast<double>(x) + 0.5;
      const double from_x = map.xx * column + map.xy * row + map.x0;
      const double from_y = map.yx * column + map.yy * row + map.y0;
      if (from_x < 0 || from_x >= static_cast<double>(shape.width) || from_y < 0 ||
          from_y >= static_cast<double>(shape.height)) {
        std::memcpy(pixel, outside.data(), sizeof outside);
        continue;
      }
      const double window_x = from_x + 0.5;
      const double window_y = from_y + 0.5;
      const auto left = static_cast<Index>(window_x);
      const auto top = static_cast<Index>(window_y);
      interpolate<Taps>(&source[top * source_row_bytes + left * shape.channels], source_row_bytes,
                        shape.channels, static_cast<float>(window_x - static_cast<double>(left)),
                        static_cast<float>(window_y - static_cast<double>(top)), pixel);
    }
    const hn::CappedTag<float, 16> floats;
    const hn::Rebind<std::uint8_t, decltype(floats)> narrow;
    for (Index i = 0; i < row_bytes; i += static_cast<Index>(hn::Lanes(floats))) {
      const auto whole =
          hn::ConvertTo(hn::RebindToSigned<decltype(floats)>(), hn::LoadU(floats, &values[i]));
      hn::StoreU(hn::DemoteTo(narrow, whole), narrow, &bytes[i]);
    }
    std::memcpy(pixels + y * row_bytes, bytes.data(), row_bytes);
  }
}

}  // namespace

void warp_pixels(ImageShape shape, std::uint8_t* pixels, const AffineMap& map,
                 Interpolation interpolation, Color fill) {
  if (interpolation == Interpolation::bicubic) return warp_with<4>(shape, pixels, map, fill);
  warp_with<2>(shape, pixels, map, fill);
}

}  // namespace trainerd::inline data::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainerd::inline data {

AffineMap AffineMap::rotation(ImageShape shape, double degrees) {
  // Rounding makes quarter turns exact.
  const auto rounded = [](double value) { return std::round(value * 1e15) / 1e15; };
  const double cosine = rounded(std::cos(degrees * std::numbers::pi / 180));
  const double sine = rounded(std::sin(degrees * std::numbers::pi / 180));
  const double x = static_cast<double>(shape.width) / 2;
  const double y = static_cast<double>(shape.height) / 2;
  return {cosine, -sine, x - (cosine * x - sine * y), sine, cosine, y - (sine * x + cosine * y)};
}

HWY_EXPORT(warp_pixels);

void warp(ImageShape shape, Pixels pixels, const AffineMap& map, Interpolation interpolation,
          Color fill) {
  ensure(shape.channels <= std::ssize(fill), "an image has at most four channels");
  HWY_DYNAMIC_DISPATCH(warp_pixels)(shape, pixels.data(), map, interpolation, fill);
}

}  // namespace trainerd::inline data
#endif
