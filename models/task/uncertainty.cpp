#include "models/task/uncertainty.h"

#include <cmath>

#include "base/parallel.h"

namespace trainerd::inline models {

Interval wilson_interval(double successes, double trials) {
  constexpr double kZ = 1.959963984540054;
  const double centre = (successes + kZ * kZ / 2) / (trials + kZ * kZ);
  const double radius =
      kZ * std::sqrt(successes * (trials - successes) / trials + kZ * kZ / 4) / (trials + kZ * kZ);
  return {std::max(centre - radius, 0.0), std::min(centre + radius, 1.0)};
}

std::optional<Interval> bootstrap_interval(
    const LabeledLogits& outputs,
    const std::function<double(std::span<const int> counts)>& metric) {
  constexpr Index kResamples = 400;
  constexpr Index kInEachTail = kResamples / 40;
  constexpr Index kMaxLogits = 500'000;
  if (std::ssize(outputs.logits) > kMaxLogits) return std::nullopt;
  std::vector<double> values(kResamples);
  parallel_for(kResamples, [&](Index resample) {
    RandomStream random(random_block(0, Purpose::bootstrap, resample, 0, 0));
    std::vector<int> counts(outputs.size());
    for (Index n = 0; n < outputs.size(); ++n) ++counts[random.below(outputs.size())];
    values[resample] = metric(counts);
  });
  if (std::ranges::any_of(values, [](double value) { return std::isnan(value); }))
    return std::nullopt;
  std::ranges::sort(values);
  // Resampling a perfect score shows nothing of its uncertainty.
  if (values.front() == values.back()) return std::nullopt;
  return Interval{values[kInEachTail], values[kResamples - 1 - kInEachTail]};
}

}  // namespace trainerd::inline models
