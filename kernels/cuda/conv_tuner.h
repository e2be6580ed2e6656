// Like torch.backends.cudnn.benchmark, the tuner times cuDNN's plans for each convolution and keeps
// the fastest. In deterministic mode it takes the first, since timings vary.
//
// Plans run on random values at the problem's real size, and a plain one must pass a spot check
// there. A fused one is checked later, when its candidate is compared with the plain form.
#pragma once

#include <map>

#include "kernels/cuda/conv_engines.h"
#include "kernels/cuda/device.h"

namespace trainerd::inline kernels::cuda {

class ConvTuner {
 public:
  explicit ConvTuner(const CudaDevice& device);

  cudnnHandle_t handle() const { return handle_.get(); }
  // The first call for a problem allocates its operands for a while. Throws NoEngine.
  const ConvPlan& plan_for(const ConvProblem& problem);

 private:
  const CudaDevice& device_;
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
  std::map<std::string, ConvPlan> plans_;
};

}  // namespace trainerd::inline kernels::cuda
