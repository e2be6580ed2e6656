// This helper builds the best `most` of cuDNN's plans for a convolution.
#pragma once

#include "kernels/cuda/conv_graph.h"

namespace trainerd::inline kernels::cuda {

inline std::vector<ConvPlan> first_plans(const ConvCandidates& candidates, Index most) {
  std::vector<ConvPlan> plans;
  for (Index candidate = 0; candidate < candidates.size() && std::ssize(plans) < most;
       ++candidate) {
    if (auto found = candidates.plan(candidate)) plans.push_back(std::move(*found));
  }
  return plans;
}

}  // namespace trainerd::inline kernels::cuda
