#pragma once

#include <map>

#include "daemon/job/job.h"
#include "daemon/worker/step_sum.h"
#include "data/image/planes.h"
#include "models/plan.h"

namespace trainerd {

constexpr double kNominalFlopsPerCore = 50e9;

// Plans by their mode and their number of samples.
using Plans = std::map<std::pair<Mode, Index>, Plan>;
Index arena_bytes(const Plans& plans);

// What each worker of a job has to compute, and what that costs. Nothing here allocates a tensor.
struct Workload {
  const Job& job;
  const Model& model;
  const Backend& backend;
  const Data& data;
  ImageShape loaded_shape;
  int workers;
  bool is_on_gpu;

  Epochs epochs() const { return {data.training->size(), job.global_batch_size}; }
  bool validates_at(const Position& at) const {
    return data.validation && job.validation.is_due(epochs(), at);
  }
  // In a whole step, and for the busiest worker.
  Index slices() const;
  Index own_slices() const { return ceil_div(slices(), workers); }

  // One for every size of slice that a run from `start` meets.
  Plans make_plans(const Position& start) const;
  // From the loader's pixels to the model's input.
  Planes::Options input_options() const;
  StepSum::Options sum_options() const;
  // That one worker has in a step, or in a slice of the validation.
  Index most_own_samples() const;

  Index state_bytes() const;
  // All that one worker will still allocate where it computes, and on the host. Neither counts a
  // checkpoint's snapshot.
  Index memory_bytes(Index arena_bytes) const;
  Index host_bytes(Index arena_bytes) const;
};

}  // namespace trainerd
