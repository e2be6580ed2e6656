#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace trainerd {

std::string host_name();
std::optional<std::string> environment(const char* name);
double unix_seconds();
// The path of this program.
std::string own_program();
// The user's folder for what trainerd can fetch or work out again. Empty if there is none.
std::string cache_folder();
// Those for the token, and for the daemons' jobs.
std::string config_folder();
std::string state_folder();

// This host's physical cores, numbered so that neighbours share caches.
class Cores {
 public:
  Cores();

  // The cores of which a process's affinity mask holds at least one hardware thread. 0 is this one.
  std::vector<int> allowed_to(pid_t process) const;
  // Confines the calling thread, and those that it starts later, to `cores`.
  void bind_to(const std::vector<int>& cores) const;

 private:
  std::vector<std::vector<int>> hardware_threads_;
};

}  // namespace trainerd
