// Log messages go to standard error, with their control characters escaped. A message may go on
// over more lines if it indents them by two spaces.
#pragma once

#include <string_view>

namespace trainerd {

// All processes of a job but one log only errors, so that each message appears once.
void log_only_errors(bool is_wanted);
bool logs_only_errors();

void log_info(std::string_view message);
void log_warning(std::string_view message);
// Logs even where only errors are wanted, and names the host. Use it for what no other rank knows.
void log_warning_from_any_rank(std::string_view message);
void log_error(std::string_view message);

}  // namespace trainerd
