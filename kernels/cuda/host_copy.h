#pragma once

#include <cstddef>
#include <vector>

#include "kernels/cuda/layout.h"

namespace trainerd::cuda {

// Between plain NCHW floats and a tensor's bytes as the GPU holds them, on the host.
std::vector<std::byte> to_gpu_form(Nhwc tensor, Precision precision, const float* plain);
void from_gpu_form(Nhwc tensor, Precision precision, const std::vector<std::byte>& bytes,
                   float* plain);

}  // namespace trainerd::cuda
