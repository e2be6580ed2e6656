// Like torch.backends.cudnn.benchmark, the tuner times cuDNN's plans for each convolution and keeps
// the fastest. In deterministic mode it takes the first that runs, since timings vary.
#pragma once

#include <map>

#include "base/file.h"
#include "kernels/cuda/conv_graph.h"
#include "kernels/cuda/runtime.h"

namespace trainerd::inline kernels::cuda {

class ConvTuner {
 public:
  // A Run executes the plan, and then any bias and ReLU that the plan did not fuse.
  using Run = std::function<cudnnStatus_t(const ConvPlan&)>;

  // `cache` is a folder for this GPU and this cuDNN, or empty.
  ConvTuner(cudaStream_t stream, Path cache);

  cudnnHandle_t handle() const { return handle_.get(); }
  // The plan has the wanted fusion or none. Choosing overwrites what `run` writes.
  const ConvPlan& plan_for(const ConvProblem& problem, Fusion wanted, const Run& run);

 private:
  ConvPlan choose(const ConvProblem& problem, Fusion wanted, const Run& run) const;
  float milliseconds_of(const ConvPlan& plan, const Run& run) const;
  std::optional<ConvPlan> read_cached(const ConvProblem& problem, Fusion wanted,
                                      const Path& file) const;

  cudaStream_t stream_;
  Path cache_;
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
  std::map<std::string, ConvPlan> plans_;
};

}  // namespace trainerd::inline kernels::cuda
