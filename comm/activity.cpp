#include "comm/activity.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace trainerd::inline comm {

Activity::Snapshot Activity::read(double seconds) {
  const unsigned changes = changes_;
  unchanged_seconds_ = std::exchange(seen_, changes) == changes ? unchanged_seconds_ + seconds : 0;
  return {doing_.load(), waits_, unchanged_seconds_};
}

std::optional<StallDetector::Stall> StallDetector::check(const std::vector<Worker>& workers,
                                                         double peer_timeout,
                                                         double stall_timeout) {
  const Worker* slowest = nullptr;
  double waited = 0;
  for (const Worker& worker : workers) {
    if (worker.activity.waits) {
      waited = std::max(waited, worker.activity.seconds);
    } else if (slowest == nullptr || worker.activity.seconds > slowest->activity.seconds) {
      slowest = &worker;
    }
  }
  if (slowest == nullptr) return std::nullopt;
  const Activity::Snapshot& activity = slowest->activity;
  const std::string text = fmt::format("{} is alive, but has been {} for {:.0f} s", slowest->name,
                                       printable(activity.doing), activity.seconds);
  if (waited > stall_timeout) {
    return Stall{text + ". If it is only slow, raise --exchange_timeout_secs", true};
  }
  const double lost =
      activity.doing.starts_with("waiting") ? activity.seconds : std::min(activity.seconds, waited);
  if (lost < std::max(std::min(6 * peer_timeout, 30.0), 2 * reported_seconds_)) return std::nullopt;
  reported_seconds_ = lost;
  return Stall{text, false};
}

}  // namespace trainerd::inline comm
