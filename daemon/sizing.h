#pragma once

#include "daemon/launch/shares.h"
#include "daemon/worker/workload.h"

namespace trainerd {

// Picks the sizes that a job left open, and refuses those that cannot fit.

// For a job with no batch size. A benchmark gets the model's own, halved until it fits the memory
// and the time. Other jobs get the model's own, since their result must not depend on the machine.
Index pick_batch_size(const Workload& open, const MemoryRoom& room, double cores);

// The job's plans. Throws BadInput, with a batch size that would fit, if they need too much memory.
Plans plan_within(const Workload& workload, const Position& start, const MemoryRoom& room);

// From the arithmetic alone, for a processor of ordinary speed.
double nominal_step_seconds(const Workload& workload, double cores);

struct BenchmarkLength {
  Index warmup_steps;
  Index steps;

  bool operator==(const BenchmarkLength&) const = default;
};
// tf_cnn_benchmarks' 10 and 100 steps, or fewer so as to end within a couple of minutes.
BenchmarkLength pick_benchmark_length(double step_seconds);

// Says what share of the workers' time is lost when the slices do not divide among them.
std::optional<std::string> imbalance_notice(const Workload& workload);

}  // namespace trainerd
