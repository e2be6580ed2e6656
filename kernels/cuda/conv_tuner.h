#pragma once

#include <map>

#include "base/file.h"
#include "kernels/cuda/conv_graph.h"
#include "kernels/cuda/runtime.h"

namespace trainerd::cuda {

// Picks a plan for each convolution by timing cuDNN's proposals, and remembers it. For a
// deterministic problem it takes the first that runs, since a timing would not repeat.
class ConvTuner {
 public:
  // Does all that the plan stands for, a bias and a ReLU that it leaves out included.
  using Run = std::function<cudnnStatus_t(const ConvPlan&)>;

  // `cache` is a folder for this GPU and this cuDNN, or empty.
  ConvTuner(cudaStream_t stream, Path cache);

  cudnnHandle_t handle() const { return handle_.get(); }
  // The plan has the wanted fusion or none. Choosing overwrites what `run` writes.
  const ConvPlan& plan_for(const ConvProblem& problem, Fusion wanted, const Run& run);

 private:
  ConvPlan choose(const ConvProblem& problem, Fusion wanted, const Run& run) const;
  float milliseconds_of(const ConvPlan& plan, const Run& run) const;
  std::optional<ConvPlan> recall(const ConvProblem& problem, Fusion wanted, const Path& file) const;

  cudaStream_t stream_;
  Path cache_;
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
  std::map<std::string, ConvPlan> plans_;
};

}  // namespace trainerd::cuda
