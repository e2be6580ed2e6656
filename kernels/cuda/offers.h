// This says which forms the CUDA back end has kernels for.
#pragma once

#include "kernels/device.h"

namespace trainerd::inline kernels::cuda {

// The spec's form must be one that models/plan/patterns.h can give to such a layer.
bool offers(const KernelSpec& spec, const DeviceOptions& options);

}  // namespace trainerd::inline kernels::cuda
