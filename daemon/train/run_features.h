// This runs a job's frozen layers once over both splits, with the train folder as their cache.
#pragma once

#include "daemon/train/features.h"
#include "daemon/train/step/worker.h"

namespace trainerd::train {

struct RunFeatures {
  SplitFeatures training;
  SplitFeatures validation;

  static Index bytes_of(const Workload& workload, Value output);
  // This is a collective, and only the chief gets the result. `folder` is null unless this is the
  // chief of a run with a --train_dir. It throws SharedError.
  static RunFeatures extract(const Workload& workload, Value output, Worker& worker,
                             const store::TrainFolder* folder, Exchange& exchange);
};

// This collective begins each generation. If --freeze and the augmentation leave the frozen layers'
// outputs the same in every epoch, it gives them to all workers, whose steps then skip those
// layers. `steps_left` decides whether that is worth it.
void cache_frozen_outputs(const Workload& workload, Index steps_left, Worker& worker,
                          const store::TrainFolder* folder, Exchange& exchange);

}  // namespace trainerd::train
