#include "daemon/report/time_watch.h"

#include <fmt/core.h>

#include "base/log.h"

namespace trainerd::report {
namespace {

constexpr double kSecondsBeforeWarning = 60;
constexpr double kLimitingShare = 0.3;

}  // namespace

void TimeWatch::add(const TimeSplit& step, int workers, double longest_input_seconds) {
  split_ += step;
  seconds_ += step.total / workers;
  held_up_seconds_ += longest_input_seconds;
  if (seconds_ > kSecondsBeforeWarning) warn_if_input_limits();
}

void TimeWatch::log_summary() {
  if (split_.total == 0) return;
  log_info(fmt::format(
      "the steps' time went {:.0f}% to input, {:.0f}% to compute and {:.0f}% to exchange",
      100 * split_.input_share(), 100 * split_.compute_share(), 100 * split_.exchange_share()));
  warn_if_input_limits();
}

void TimeWatch::warn_if_input_limits() {
  const double share = held_up_seconds_ / seconds_;
  if (has_warned_ || !reads_files_ || share < kLimitingShare) return;
  has_warned_ = true;
  log_warning(fmt::format(
      "input is the limit: steps wait {:.0f}% of their time for it. --cache_dir and `trainerd data "
      "pack` help a slow disk, and more cores or smaller images help the decoding",
      100 * share));
}

}  // namespace trainerd::report
