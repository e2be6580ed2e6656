#include "data/image/taps.h"

#include <cmath>

namespace trainerd {
namespace {

double radius_for(double extent, Index targets) {
  return std::max(extent / static_cast<double>(targets), 1.0);
}

}  // namespace

Taps::Taps(double start, double extent, Index length, Index targets, bool reversed)
    : count(std::min(static_cast<Index>(std::ceil(2 * radius_for(extent, targets))), length)),
      first(targets),
      weights(targets * count) {
  const double stride = extent / static_cast<double>(targets);
  const double radius = radius_for(extent, targets);
  for (Index target = 0; target < targets; ++target) {
    const auto place = static_cast<double>(reversed ? targets - 1 - target : target);
    const double centre =
        std::clamp(start + (place + 0.5) * stride - 0.5, -0.5, static_cast<double>(length) - 0.5);
    first[target] = std::clamp<Index>(static_cast<Index>(centre - radius + 1), 0, length - count);
    float* own = &weights[target * count];
    float total = 0;
    for (Index i = 0; i < count; ++i) {
      const double distance = std::abs(static_cast<double>(first[target] + i) - centre);
      total += own[i] = static_cast<float>(std::max(1 - distance / radius, 0.0));
    }
    for (Index i = 0; i < count; ++i) own[i] /= total;
  }
}

Range Taps::reach(double start, double extent, Index length, Index targets) {
  const double overhang = radius_for(extent, targets) - extent / static_cast<double>(targets) / 2;
  const auto begin = std::clamp<Index>(std::lround(start - overhang), 0, length - 1);
  return {begin, std::clamp<Index>(std::lround(start + extent + overhang), begin + 1, length)};
}

}  // namespace trainerd
