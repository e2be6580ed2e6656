#pragma once

#include <cstdint>
#include <span>

namespace trainerd {

// Integer addition is associative, so a sum of fixed-point values does not depend on its order.
constexpr float kFixedPointUnit = 0x1p-40F;

// The largest magnitude that each of `terms` values may have, so that no partial sum overflows.
constexpr float fixed_point_limit(std::int64_t terms) {
  return 0x1p22F / static_cast<float>(terms);
}

// totals += values, cut toward zero. False if a value is not finite or is past `limit`.
[[nodiscard]] bool add_as_fixed_point(std::span<const float> values, float limit,
                                      std::span<std::int64_t> totals);

// Moves the totals into `values`, leaving zeros for the next sum.
void take_from_fixed_point(std::span<std::int64_t> totals, std::span<float> values);

}  // namespace trainerd
