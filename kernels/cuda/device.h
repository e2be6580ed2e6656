// The CUDA back end implements Device. Use it only from the thread that made it.
#pragma once

#include "kernels/cuda/runtime.h"
#include "kernels/device.h"

namespace trainerd::inline kernels::cuda {

class CudaDevice : public Device {
 public:
  // All kernels run on this stream.
  virtual cudaStream_t stream() const = 0;
};

std::unique_ptr<CudaDevice> make_device(const DeviceOptions& options);

}  // namespace trainerd::inline kernels::cuda
