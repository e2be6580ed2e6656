// This header describes the machine and the environment that the process runs in.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace trainerd {

std::string host_name();
std::optional<std::string> environment(const char* name);
double unix_seconds();
// Returns the path of the running executable.
std::string own_program();
// These return trainerd's XDG folders, or "" if the user has no home. The cache holds what can be
// fetched or computed again, config holds the token, and state holds the node daemons' jobs.
std::string cache_folder();
std::string config_folder();
std::string state_folder();

// CpuTopology numbers this host's physical cores so that neighbours share caches.
class CpuTopology {
 public:
  CpuTopology();

  // Returns the cores that a process's affinity mask touches. Process 0 means the calling process.
  std::vector<int> allowed_to(pid_t process) const;
  // Confines the calling thread, and those that it starts later, to `cores`.
  void bind_to(const std::vector<int>& cores) const;

 private:
  std::vector<std::vector<int>> hardware_threads_;
};

}  // namespace trainerd
