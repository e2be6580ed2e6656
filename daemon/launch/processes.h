// These functions look at other processes of this host through /proc.
#pragma once

#include <fmt/core.h>
#include <sys/types.h>

#include <cstdlib>

#include "base/file.h"

namespace trainerd::launch {

inline Path proc(pid_t process, const char* entry) {
  return fmt::format("/proc/{}/{}", process, entry);
}

// Returns 0 if the process is gone, or has no parent.
inline pid_t parent_of(pid_t process) {
  const std::string status = read_text_if_readable(proc(process, "status")).value_or("");
  const std::size_t field = status.find("\nPPid:");
  return field == std::string::npos
             ? 0
             : static_cast<pid_t>(std::strtol(&status[field + 6], nullptr, 10));
}

}  // namespace trainerd::launch
