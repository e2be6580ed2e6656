// With --deterministic, gradients are summed as 64-bit fixed-point numbers. Integer addition is
// associative, so the sum does not depend on its order or on the number of workers.
#pragma once

#include <cstdint>

namespace trainerd::inline kernels {

constexpr float kFixedPointUnit = 0x1p-40F;

// No partial sum overflows if each of `terms` values is within this limit.
constexpr float fixed_point_limit(std::int64_t terms) {
  return 0x1p22F / static_cast<float>(terms);
}

}  // namespace trainerd::inline kernels
