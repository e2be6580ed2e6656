#pragma once

#include "kernels/cuda/device.h"

namespace trainerd {

inline std::unique_ptr<cuda::CudaDevice> open_device(Precision precision = Precision::fp32,
                                                     bool deterministic = false, int ordinal = 0) {
  return cuda::make_device({ordinal, "Double", precision, deterministic, ""});
}

}  // namespace trainerd
