// Surveys the CPU cores and the memory that each rank of a job may use.
#pragma once

#include "daemon/launch/launcher.h"
#include "daemon/launch/shares.h"

namespace trainerd::launch {

struct Machine {
  std::vector<RankResources> ranks;
  int threads = 1;
  double fewest_cores = 1;  // The smallest share of cores that any rank has.
  int local_rank = 0;       // This rank's index among the ranks on its host.

  // This is a collective call. It also binds this rank to its share of the cores.
  static Machine survey(const Launcher& launcher, Exchange& exchange, int threads_wanted);
};

// Returns how much this process may still allocate, within the limit of its cgroup.
Index free_memory_bytes();

}  // namespace trainerd::launch
