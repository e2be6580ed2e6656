#pragma once

#include <optional>
#include <string>

#include "base/file.h"

namespace trainerd {

// The tightest limit among a process's control groups and their ancestors.
template <class Amount>
struct GroupLimit {
  Amount amount{};
  std::string group;  // Processes on one host with the same group share the amount.
};

struct Limits {
  Index machine_free_bytes = 0;
  std::optional<GroupLimit<Index>> group_free_bytes;
  std::optional<GroupLimit<double>> group_cores;
};

// What this process may still use, by /proc and cgroup v1 or v2 under `root`. Page cache counts as
// free, since the kernel gives it up.
Limits read_limits(const Path& root = "/");

}  // namespace trainerd
