// Before a GPU's worker allocates its memory, the free card tries the candidates and cuDNN's
// engines.
#pragma once

#include "daemon/train/step/workload.h"
#include "kernels/device.h"

namespace trainerd::train {

// The plans for full slices get the candidates that win, which is logged. Shorter slices are rare,
// and stay plain. The arena grows by little or nothing, so a job that was sized to fit still does.
Plans tuned_plans(const Workload& workload, const Device& device, Plans plans);

}  // namespace trainerd::train
