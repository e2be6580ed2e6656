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

void TimeWatch::add_link(const LinkCost& link, const TimeSplit& step, int workers,
                         bool has_timed_waits) {
  // The forward pass is a third of the computation, and the link is idle only during that.
  const double seconds = step.total / workers;
  const double computing = std::max(3 * (seconds - link.seconds), seconds / 10);
  // A wait beyond the link's own time is for a slow worker.
  const double wait = std::clamp(has_timed_waits ? step.exchange / workers : seconds - computing,
                                 0.0, link.seconds);
  link_ = link;
  link_wait_seconds_ += wait;
  avoidable_seconds_ += std::max(wait - link.seconds * link.low_rank_share, 0.0);
  if (seconds_ > kSecondsBeforeWarning) warn_if_link_limits();
}

void TimeWatch::warn_if_link_limits() {
  constexpr double kLeastSeconds = 10;
  if (has_warned_of_link_ || seconds_ < kLeastSeconds ||
      avoidable_seconds_ < kLimitingShare * seconds_)
    return;
  has_warned_of_link_ = true;
  log_warning(fmt::format(
      "the exchange is the limit: steps wait {:.0f}% of their time for the network. "
      "--powersgd_rank={} would send 1/{:.0f} of the bytes, and is predicted to train up to {:.1f} "
      "times as fast. It approximates the gradients{}",
      100 * link_wait_seconds_ / seconds_, LinkCost::kRank, 1 / link_.low_rank_share,
      seconds_ / (seconds_ - avoidable_seconds_),
      link_.is_deterministic ? ", and does not work with --deterministic" : ""));
}

void TimeWatch::log_summary() {
  if (split_.total == 0) return;
  log_info(fmt::format(
      "the steps' time went {:.0f}% to input, {:.0f}% to compute and {:.0f}% to exchange",
      100 * split_.input_share(), 100 * split_.compute_share(), 100 * split_.exchange_share()));
  warn_if_input_limits();
  warn_if_link_limits();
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
