// These kernels serve the checks that run on the card itself, on a run's real shapes. Tensors of
// that size are too slow to make or to compare on the host.
#pragma once

#include "kernels/cuda/conv_problem.h"
#include "kernels/cuda/runtime.h"
#include "kernels/device.h"

namespace trainerd::inline kernels::cuda {

// The padding gets zeros.
void fill_with_noise(Queue queue, Nhwc layout, NoiseRange range, Index stream, void* tensor);

// The next two allocate a little memory, and wait for the device.
Difference compare(const Device& device, Queue queue, Index packs, const void* got,
                   const void* expected);
// This computes a sample of a plain convolution's results from the definition, and compares them
// with those that the problem's direction has written.
Difference spot_check(const Device& device, Queue queue, const ConvProblem& problem,
                      const ConvOperands& operands);

}  // namespace trainerd::inline kernels::cuda
