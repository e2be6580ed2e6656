// This header finds how much memory and CPU the process may use under a container or a scheduler.
#pragma once

#include <optional>
#include <string>

#include "base/file.h"

namespace trainerd {

// A CgroupLimit is the tightest limit among a process's cgroups and their ancestors.
template <class Amount>
struct CgroupLimit {
  Amount amount{};
  std::string group;  // Processes on one host with the same group share the amount.
};

struct ResourceLimits {
  Index machine_free_bytes = 0;
  std::optional<CgroupLimit<Index>> group_free_bytes;
  std::optional<CgroupLimit<double>> group_cores;
};

// Reads /proc and cgroup v1 or v2 below `root`. The page cache counts as free memory, because the
// kernel gives it up on demand.
ResourceLimits read_limits(const Path& root = "/");

// If `exception` says that the system has refused a thread, memory or a file, this returns a
// message that names the limits which may be the cause. For any other it returns the exception's
// own message.
std::string explain_with_limits(const std::exception& exception);
bool is_out_of_resources(const std::exception& exception);

// Starts OpenMP's threads now, because OpenMP would end the process if it could not start one
// later. Throws std::system_error.
void start_compute_threads(int count);

}  // namespace trainerd
