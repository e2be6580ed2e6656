#pragma once

#include <cstdint>

#include "base/index.h"

namespace trainerd::simulated {

struct Tally {
  Index faults = 0;
  Index generations = 0;
  Index restarts = 0;  // Of jobs that had lost too much to go on.
  Index most_workers = 0;
};

// A job of up to 64 workers under random faults. Throws Violation.
void run_seed(std::uint64_t seed, bool traces, Tally& tally);
// Prints the coordinator's traffic and the times of recovery, for ever more workers.
void show_scaling();

}  // namespace trainerd::simulated
