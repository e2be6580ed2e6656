// These functions pick the sizes that a job left open, and refuse those that cannot fit in memory.
#pragma once

#include "daemon/launch/shares.h"
#include "daemon/train/step/workload.h"

namespace trainerd::train {

constexpr double kNominalFlopsPerCore = 50e9;

// A benchmark gets the model's default batch size, halved until it fits the memory and the time.
// Other jobs get the default as it is, because their result must not depend on the machine.
Index pick_batch_size(const Workload& workload, const launch::MemoryBudget& room, double cores);

// Throws BadInput, with a batch size that would fit, if the job's plans need too much memory.
Plans plan_within(const Workload& workload, const Position& start,
                  const launch::MemoryBudget& room);

// Estimates a step's time from its arithmetic alone, on CPU cores of ordinary speed.
double nominal_step_seconds(const Workload& workload, double cores);

struct BenchmarkLength {
  Index warmup_steps;
  Index steps;

  bool operator==(const BenchmarkLength&) const = default;
};
// Returns tf_cnn_benchmarks' 10 and 100 steps, or fewer if those would take minutes.
BenchmarkLength pick_benchmark_length(double step_seconds);

// Says what share of the workers' time is lost when the slices do not divide among them.
std::optional<std::string> imbalance_notice(const Workload& workload);

}  // namespace trainerd::train
