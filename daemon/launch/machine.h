#pragma once

#include <vector>

#include "daemon/launch/launcher.h"
#include "daemon/launch/shares.h"

namespace trainerd {

// What the job's ranks have to work with.
struct Machine {
  std::vector<Allotment> ranks;
  int threads = 1;
  double fewest_cores = 1;  // The smallest share that any rank has.
  int local_rank = 0;       // This one's place among the ranks of its host.

  // A collective. It also moves this rank onto its share of the cores.
  static Machine survey(const Launcher& launcher, Exchange& exchange, int threads_wanted);
};

// What this process may still allocate.
Index free_memory_bytes();

}  // namespace trainerd
