// This file describes a ConvProblem to cuDNN's graph API, as a list of operations.
#pragma once

#include "kernels/cuda/conv_problem.h"
#include "kernels/cuda/descriptor.h"

namespace trainerd::inline kernels::cuda {

// A graph's tensors are bound by these ids.
constexpr Index uid_of(ConvTensor role) { return static_cast<Index>(role) + 1; }

std::vector<Descriptor> operations_of(const ConvProblem& problem);

}  // namespace trainerd::inline kernels::cuda
