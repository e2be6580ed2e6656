#pragma once

#include "kernels/cuda/matmul.h"
#include "kernels/kernel.h"

namespace trainerd::cuda {

std::unique_ptr<Kernel> make_kernel(const Dense& op, const KernelSpec& spec, Queue queue,
                                    cublasLtHandle_t blas);

}  // namespace trainerd::cuda
