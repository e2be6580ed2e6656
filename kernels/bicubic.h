// Bicubic resizing is linear, and separate along the rows and the columns. This file gives its
// weights along one axis, as PyTorch's F.interpolate has them, for all back ends.
#pragma once

#include <algorithm>

#include "base/index.h"

namespace trainerd::inline kernels {

struct BicubicAxis {
  Index inputs = 1;
  Index outputs = 1;
  bool antialias = false;

  // Only these inputs have a weight in an output.
  constexpr Range taps(Index output) const {
    const double reach = 2 * stretch();
    return {std::max<Index>(rounded(centre(output) - reach), 0),
            std::min(rounded(centre(output) + reach), inputs)};
  }

  constexpr float weight(Index output, Index input) const {
    double own = 0;
    if (!antialias) {
      // Taps beyond an edge repeat the pixel at that edge.
      const Index first = rounded(centre(output)) - 2;
      for (Index tap = first; tap < first + 4; ++tap) {
        if (std::clamp<Index>(tap, 0, inputs - 1) == input) own += cubic(output, tap);
      }
      return static_cast<float>(own);
    }
    // Taps beyond an edge are left out, and the rest are scaled to sum to 1.
    const Range all = taps(output);
    double total = 0;
    for (Index tap = all.begin; tap < all.end; ++tap) {
      total += cubic(output, tap);
      if (tap == input) own = cubic(output, tap);
    }
    return static_cast<float>(own / total);
  }

 private:
  // NOLINTNEXTLINE(bugprone-incorrect-roundings): std::lround is not constexpr.
  static constexpr Index rounded(double position) { return static_cast<Index>(position + 0.5); }
  constexpr double ratio() const {
    return static_cast<double>(inputs) / static_cast<double>(outputs);
  }
  constexpr double centre(Index output) const {
    return (static_cast<double>(output) + 0.5) * ratio();
  }
  // Antialiasing widens the filter when it shrinks an image.
  constexpr double stretch() const { return antialias && inputs > outputs ? ratio() : 1; }

  // This is Keys's cubic. PyTorch takes Pillow's parameter with antialiasing, and OpenCV's without.
  constexpr double cubic(Index output, Index tap) const {
    const double a = antialias ? -0.5 : -0.75;
    const double offset = (static_cast<double>(tap) + 0.5 - centre(output)) / stretch();
    const double x = offset < 0 ? -offset : offset;
    if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
  }
};

}  // namespace trainerd::inline kernels
