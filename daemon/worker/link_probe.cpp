#include "daemon/worker/link_probe.h"

#include "base/stopwatch.h"

namespace trainerd {

LinkSpeed measure_link(Reducer& reducer, const Backend& backend, std::span<float> scratch,
                       const std::function<void()>& await) {
  constexpr std::size_t kLargeLength = 1 << 18;
  const std::span<float> large = scratch.first(std::min(kLargeLength, scratch.size()));
  const std::span<float> small = scratch.first(kGrainLength);
  const auto time_sum = [&](std::span<float> values) {
    const Stopwatch stopwatch;
    reducer.start(Sum{values});
    reducer.join();
    await();
    return static_cast<float>(stopwatch.seconds());
  };
  // The first of each kind waits for late workers, and for routes to be set up.
  const auto best_time = [&](std::span<float> values, int tries) {
    float best = time_sum(values);
    for (int i = 1; i < tries; ++i) best = std::min(best, time_sum(values));
    return best;
  };
  backend.clear(std::as_writable_bytes(large));
  const std::array<float, kGrainLength> own{1, best_time(small, 3), best_time(large, 2)};
  std::array<float, kGrainLength> totals{};
  backend.copy(own, small);
  time_sum(small);
  backend.copy(small, std::span<float>(totals));
  backend.clear(std::as_writable_bytes(small));
  backend.finish();

  const double latency = totals[1] / totals[0];
  const double seconds = totals[2] / totals[0];
  return {latency, static_cast<double>(large.size_bytes()) /
                       std::max({seconds - latency, seconds / 2, 1e-6})};
}

}  // namespace trainerd
