// A Resampling says which source pixels make each target pixel of a resize along one axis, and with
// what weights. The filter widens when shrinking, as in Pillow and in PyTorch with antialias=True.

#pragma once

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "data/image/image.h"

namespace trainerd::inline data {

// It maps [start, start + extent) of a source of `length` pixels to `targets` pixels.
struct Resampling {
  double start = 0;
  double extent = 0;
  Index length = 0;
  Index targets = 0;
  Interpolation interpolation = Interpolation::bilinear;

  double stride() const { return extent / static_cast<double>(targets); }
  double filter_scale() const { return std::max(stride(), 1.0); }
  double radius() const {
    return (interpolation == Interpolation::bicubic ? 2 : 1) * filter_scale();
  }
  // Each target pixel has this many taps, some of which may weigh 0.
  Index tap_count() const { return std::min(static_cast<Index>(std::ceil(2 * radius())), length); }

  // In the result, the middle of the first source pixel is at 0.
  double center_of(Index target) const {
    return std::clamp(start + (static_cast<double>(target) + 0.5) * stride() - 0.5, -0.5,
                      static_cast<double>(length) - 0.5);
  }
  Index first_tap(double center) const {
    return std::clamp<Index>(static_cast<Index>(center - radius() + 1), 0, length - tap_count());
  }
  // The caller divides each target pixel's weights by their sum.
  double weight(Index source, double center) const {
    const double x = std::abs(static_cast<double>(source) - center) / filter_scale();
    if (interpolation == Interpolation::bilinear) return std::max(1 - x, 0.0);
    // This is Keys's cubic with a = -0.5.
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
  }

  // Only these source pixels have any weight.
  Range source_range() const {
    const double overhang = radius() - stride() / 2;
    const auto begin = std::clamp<Index>(std::lround(start - overhang), 0, length - 1);
    return {begin, std::clamp<Index>(std::lround(start + extent + overhang), begin + 1, length)};
  }
  // Returns the same resize for a source of which only `pixels` are at hand.
  Resampling within(Range pixels) const {
    return {start - static_cast<double>(pixels.begin), extent, pixels.size(), targets,
            interpolation};
  }
};

// Loops over the taps unroll if their count is a constant, so `body` gets the common ones as such.
template <Index Count = 2, class Body>
[[gnu::always_inline]] inline void with_tap_count(Index count, const Body& body) {
  if constexpr (Count > 8) {
    body(count);
  } else if (count == Count) {
    body(std::integral_constant<Index, Count>());
  } else {
    with_tap_count<Count + 1>(count, body);
  }
}

}  // namespace trainerd::inline data
