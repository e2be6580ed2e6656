// This chooses a GPU's fused kernels and cuDNN engines. It runs before the worker allocates its
// memory, so that the trials have room.
#pragma once

#include "daemon/launch/shares.h"
#include "daemon/train/step/workload.h"
#include "kernels/device.h"

namespace trainerd::train {

// This gives the plans for full micro-batches the candidates that win their trials, and logs the
// counts. Shorter micro-batches are rare, so they keep the plain kernels. If the candidates need
// more memory than `room` has, none is used, and a deterministic run throws BadInput instead.
Plans tuned_plans(const Workload& workload, const Device& device, const launch::MemoryBudget& room,
                  Plans plans);

}  // namespace trainerd::train
