#include "kernels/host_backend.h"

#include <algorithm>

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

}  // namespace trainerd
