#include "kernels/host_backend.h"

#include <algorithm>

#include "base/parallel.h"
#include "kernels/fixed_point.h"

namespace trainerd {

void HostBackend::clear(std::span<std::byte> bytes) const {
  std::fill(bytes.begin(), bytes.end(), std::byte{0});
}

void HostBackend::copy_bytes(const void* from, void* to, std::size_t bytes) const {
  std::copy_n(static_cast<const std::byte*>(from), bytes, static_cast<std::byte*>(to));
}

void HostBackend::add_as_fixed_point(std::span<const float> values, float limit,
                                     std::span<std::int64_t> totals, Alarm* misfit) const {
  if (!trainerd::add_as_fixed_point(values, limit, totals)) *misfit = 1;
}

void HostBackend::take_from_fixed_point(std::span<std::int64_t> totals,
                                        std::span<float> values) const {
  trainerd::take_from_fixed_point(totals, values);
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

}  // namespace trainerd
