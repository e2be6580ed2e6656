// The kernel checks use these helpers to make random inputs and to compare results.
#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "base/random.h"

namespace trainerd::inline kernels {

// The values are uniform on (-1, 1).
inline std::vector<float> noise(Index count, Index stream) {
  std::vector<float> values(count);
  for (Index i = 0; i < count; ++i) {
    const RandomBlock bits = random_block(7, Purpose::synthetic, stream, i, 0);
    values[i] = static_cast<float>(2 * to_unit_interval(bits[0]) - 1);
  }
  return values;
}

inline double norm(std::span<const float> values) {
  double sum = 0;
  for (const double value : values) sum += value * value;
  return std::sqrt(sum);
}

inline double distance(std::span<const float> a, std::span<const float> b) {
  if (a.size() != b.size()) return HUGE_VAL;
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += std::pow(double{a[i]} - b[i], 2);
  return std::sqrt(sum);
}

}  // namespace trainerd::inline kernels
