#pragma once

#include <string_view>

namespace trainerd {

// Logs go to standard error. A job speaks with one voice, so all but one process log only errors.
void log_only_errors(bool is_wanted);
bool logs_only_errors();

void log_info(std::string_view message);
void log_warning(std::string_view message);
// For what only this process can know. It names the host.
void log_warning_from_any_rank(std::string_view message);
void log_error(std::string_view message);

}  // namespace trainerd
