#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <unistd.h>

#include "base/host.h"

namespace trainerd {
namespace {

bool is_quiet = false;

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("trainerd", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    // A progress bar may be on the line, even another process's.
    const bool clears =
        isatty(STDERR_FILENO) != 0 && environment("TERM").value_or("dumb") != "dumb";
    made.set_pattern(clears ? "\r\x1B[K%n: %l: %v" : "%n: %l: %v");
    return made;
  }();
  return instance;
}

void log_at(spdlog::level::level_enum level, std::string_view message) {
  logger().log(level, spdlog::string_view_t(message.data(), message.size()));
}

}  // namespace

void log_only_errors(bool is_wanted) { is_quiet = is_wanted; }
bool logs_only_errors() { return is_quiet; }

void log_info(std::string_view message) {
  if (!is_quiet) log_at(spdlog::level::info, message);
}
void log_warning(std::string_view message) {
  if (!is_quiet) log_at(spdlog::level::warn, message);
}
void log_warning_from_any_rank(std::string_view message) {
  log_at(spdlog::level::warn, "on " + host_name() + ": " + std::string(message));
}
void log_error(std::string_view message) { log_at(spdlog::level::err, message); }

}  // namespace trainerd
