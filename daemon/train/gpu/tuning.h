// Before a GPU's worker allocates its memory, the free card tries the candidates and cuDNN's
// engines.
#pragma once

#include "daemon/launch/shares.h"
#include "daemon/train/step/workload.h"
#include "kernels/device.h"

namespace trainerd::train {

// The plans for full slices get the candidates that win, which is logged. Shorter slices are rare,
// and stay plain. Candidates seldom enlarge the arena, and may do so only within `room`.
// Otherwise none is used, or a deterministic run throws BadInput.
Plans tuned_plans(const Workload& workload, const Device& device, const launch::MemoryBudget& room,
                  Plans plans);

}  // namespace trainerd::train
