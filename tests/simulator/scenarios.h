// These are the simulator's two scenarios: random faults, and the cost of recovery at scale.
#pragma once

#include <cstdint>

#include "base/index.h"

namespace trainerd::simulated {

// A planted bug disables one of the protocol's safety checks, to show that the simulator notices.
// process.cpp plants them through Membership's options and inputs.
enum class PlantedBug {
  none,
  quorum,      // Any number of votes is a quorum.
  generation,  // Notes and server connections from other generations pass as current.
  late_news,   // A change is applied to whichever generation the receiver is in.
};

struct RunOptions {
  bool traces = false;  // Each fault and generation is printed.
  PlantedBug bug = PlantedBug::none;
};

struct Totals {
  Index faults = 0;
  Index generations = 0;
  Index restarts = 0;  // These jobs had lost too much to continue.
  Index max_workers = 0;
};

// Runs one job of up to 64 workers under random faults. Throws Violation.
void run_seed(std::uint64_t seed, const RunOptions& options, Totals& totals);
// Prints the coordinator's traffic and the recovery times, for 4 to 1,024 workers.
void show_scaling();

}  // namespace trainerd::simulated
