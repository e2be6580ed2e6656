#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <unistd.h>

#include "base/console.h"
#include "base/host.h"
#include "base/text.h"

namespace trainerd {
namespace {

bool is_quiet = false;

class ConsoleSink final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    print_to_log({line.data(), line.size()});
  }
  void flush_() override {}
};

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("trainerd", std::make_shared<ConsoleSink>());
    // A terminal's line is cleared first, because it may hold some process's progress bar.
    const bool clears =
        isatty(STDERR_FILENO) != 0 && environment("TERM").value_or("dumb") != "dumb";
    made.set_pattern(clears ? "\r\x1B[K%n: %l: %v" : "%n: %l: %v");
    return made;
  }();
  return instance;
}

// Only an indented line may follow a line end, so a name in a message cannot pass for a log line.
std::string printable_message(std::string_view message) {
  std::string shown;
  for (const std::string& line : split(message, '\n')) {
    if (!shown.empty()) shown += line.starts_with("  ") ? "\n" : printable("\n");
    shown += printable(line);
  }
  return shown;
}

}  // namespace

void log_only_errors(bool is_wanted) { is_quiet = is_wanted; }
bool logs_only_errors() { return is_quiet; }

void log_info(std::string_view message) {
  if (!is_quiet) logger().info(printable_message(message));
}
void log_warning(std::string_view message) {
  if (!is_quiet) logger().warn(printable_message(message));
}
void log_warning_from_any_rank(std::string_view message) {
  logger().warn("on {}: {}", host_name(), printable_message(message));
}

// A launcher may kill this process as soon as another has heard of the error.
void log_error(std::string_view message) {
  logger().error(printable_message(message));
  await_printing([] { return 1; });
}

}  // namespace trainerd
