// This helper builds the best `most` of cuDNN's plans for a convolution.
#pragma once

#include "kernels/cuda/conv_engines.h"

namespace trainerd::inline kernels::cuda {

inline std::vector<ConvPlan> first_plans(const ConvEngines& engines, Index most) {
  std::vector<ConvPlan> plans;
  for (Index engine = 0; engine < engines.size() && std::ssize(plans) < most; ++engine) {
    if (auto found = engines.plan(engine)) plans.push_back(std::move(*found));
  }
  return plans;
}

}  // namespace trainerd::inline kernels::cuda
