#include "base/task_progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <utility>

#include "base/console.h"
#include "base/log.h"
#include "base/text.h"

namespace trainerd {

TaskProgress::TaskProgress(std::string_view task, Index total)
    : task_(printable(task)),
      total_(std::max<Index>(total, 1)),
      is_terminal_(isatty(STDERR_FILENO) == 1 && !logs_only_errors()) {}

void TaskProgress::show(Index done) {
  if (since_shown_.seconds() < (is_terminal_ ? 0.1 : 10)) return;
  since_shown_.lap();
  const double share = std::min(static_cast<double>(done) / static_cast<double>(total_), 1.0);
  std::string state = fmt::format("{:.0f}%", 100 * share);
  if (share > 0) {
    state +=
        fmt::format(", {} left", format_duration(since_start_.seconds() * (1 - share) / share));
  }
  if (!is_terminal_) return log_info(fmt::format("{}: {}", task_, state));
  constexpr int kWidth = 20;
  const std::string filled(static_cast<std::size_t>(kWidth * share), '=');
  print_to_log(fmt::format("\r\x1B[K{} [{:<{}}] {}", task_, filled, kWidth, state));
  is_drawn_ = true;
}

void TaskProgress::clear() {
  if (std::exchange(is_drawn_, false)) print_to_log("\r\x1B[K");
}

}  // namespace trainerd
