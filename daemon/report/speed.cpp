#include "daemon/report/speed.h"

#include <cmath>
#include <vector>

namespace trainerd::report {
namespace {

constexpr std::size_t kWindowSteps = 1000;

double median(std::vector<double>& values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace

void Speed::add(double images, double seconds, bool is_timed) {
  last_seconds_ = seconds;
  recent_ = {recent_.images + images, recent_.seconds + seconds};
  if (!is_timed) return;
  timed_ = {timed_.images + images, timed_.seconds + seconds};
  const double rate = Work{images, seconds}.rate();
  steps_ += 1;
  sum_ += rate;
  sum_of_squares_ += rate * rate;
  latest_.push_back(rate);
  if (latest_.size() > kWindowSteps) latest_.pop_front();
}

double Speed::uncertainty() const {
  if (steps_ == 0) return 0;
  const double variance = (sum_of_squares_ - sum_ * sum_ / steps_) / steps_;
  return std::sqrt(std::max(variance, 0.0) / steps_);
}

double Speed::jitter() const {
  if (latest_.empty()) return 0;
  std::vector<double> values(latest_.begin(), latest_.end());
  const double middle = median(values);
  for (double& value : values) value = std::abs(value - middle);
  return 1.4826 * median(values);
}

}  // namespace trainerd::report
