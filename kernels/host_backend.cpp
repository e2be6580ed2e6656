#include "kernels/host_backend.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "base/parallel.h"
#include "kernels/fixed_point.h"

namespace trainerd::inline kernels {

void HostBackend::clear(std::span<std::byte> bytes) const {
  std::fill(bytes.begin(), bytes.end(), std::byte{0});
}

void HostBackend::copy_bytes(const void* from, void* to, std::size_t bytes) const {
  std::copy_n(static_cast<const std::byte*>(from), bytes, static_cast<std::byte*>(to));
}

void HostBackend::add_as_fixed_point(std::span<const float> values, float limit,
                                     std::span<std::int64_t> totals,
                                     ErrorFlag* out_of_range) const {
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
  if (!all_fit) *out_of_range = 1;
}

void HostBackend::take_from_fixed_point(std::span<std::int64_t> totals,
                                        std::span<float> values) const {
  parallel_pieces(std::ssize(values), [&](Range range) {
    for (Index i = range.begin; i < range.end; ++i) {
      values[i] = static_cast<float>(totals[i]) * kFixedPointUnit;
      totals[i] = 0;
    }
  });
}

void HostBackend::blend(std::span<const Blend> pieces, std::span<const float> source,
                        std::span<float> target) const {
  parallel_for(std::ssize(pieces), [&](Index index) {
    const Blend piece = pieces[index];
    for (Index i = piece.range.begin; i < piece.range.end; ++i)
      target[i] = piece.of(target[i], source[i]);
  });
}

void HostBackend::sum_piece_squares(std::span<const Blend> pieces, std::span<const float> values,
                                    std::span<double> sums) const {
  parallel_for(std::ssize(pieces), [&](Index index) {
    const Range range = pieces[index].range;
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (Index i = range.begin; i < range.end; ++i) sum += double{values[i]} * values[i];
    sums[index] = sum;
  });
}

}  // namespace trainerd::inline kernels
