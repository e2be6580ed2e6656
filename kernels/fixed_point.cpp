#include "kernels/fixed_point.h"

#include <atomic>
#include <cmath>

#include "base/parallel.h"

namespace trainerd {

bool add_as_fixed_point(std::span<const float> values, float limit,
                        std::span<std::int64_t> totals) {
  std::atomic<bool> all_fit = true;
  parallel_pieces(std::ssize(values), [&](Range range) {
    for (Index i = range.begin; i < range.end; ++i) {
      if (std::abs(values[i]) <= limit) {
        totals[i] += static_cast<std::int64_t>(values[i] * (1 / kFixedPointUnit));
      } else {
        all_fit.store(false, std::memory_order_relaxed);
      }
    }
  });
  return all_fit;
}

void take_from_fixed_point(std::span<std::int64_t> totals, std::span<float> values) {
  parallel_pieces(std::ssize(values), [&](Range range) {
    for (Index i = range.begin; i < range.end; ++i) {
      values[i] = static_cast<float>(totals[i]) * kFixedPointUnit;
      totals[i] = 0;
    }
  });
}

}  // namespace trainerd
