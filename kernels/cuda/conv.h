#pragma once

#include "kernels/cuda/conv_tuner.h"
#include "kernels/kernel.h"

namespace trainerd::cuda {

std::unique_ptr<Kernel> make_kernel(const Conv& op, const KernelSpec& spec, Queue queue,
                                    ConvTuner& tuner, bool deterministic);

}  // namespace trainerd::cuda
