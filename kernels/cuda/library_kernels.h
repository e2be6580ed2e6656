// These parts of the CUDA back end call NVIDIA's libraries: cuDNN, cuBLASLt and nvJPEG.
#pragma once

#include "kernels/cuda/conv_tuner.h"
#include "kernels/cuda/matmul.h"
#include "kernels/device.h"

namespace trainerd::inline kernels::cuda {

std::unique_ptr<Kernel> make_kernel(const Conv& op, const KernelSpec& spec, Queue queue,
                                    ConvTuner& tuner, bool deterministic);
std::unique_ptr<Kernel> make_kernel(const Dense& op, const KernelSpec& spec, Queue queue,
                                    cublasLtHandle_t blas);
std::unique_ptr<Kernel> make_kernel(const TokenDense& op, const KernelSpec& spec, Queue queue,
                                    cublasLtHandle_t blas);

// The dynamic loader must be able to find nvJPEG. A call may have up to `target.n` tasks.
std::unique_ptr<JpegDecoder> make_jpeg_decoder(const Device& device, Shape target);

}  // namespace trainerd::inline kernels::cuda
