#pragma once

#include "kernels/cuda/runtime.h"
#include "kernels/device.h"

namespace trainerd::cuda {

class CudaDevice : public Device {
 public:
  // The one that all work goes to.
  virtual cudaStream_t stream() const = 0;
};

// Use it from the thread that made it.
std::unique_ptr<CudaDevice> make_device(const DeviceOptions& options);

}  // namespace trainerd::cuda
