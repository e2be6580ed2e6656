#pragma once

#include <array>
#include <cstdint>

#include "tests/gpu/doubles/machine.h"

namespace gpu_double {

// In NHWC.
struct CudnnTensor {
  std::array<std::int64_t, 4> dims{};  // N, C, H, W.
  cudaDataType_t type = CUDA_R_32F;
  std::int64_t uid = 0;
  std::size_t alignment = 1;
  void* data = nullptr;

  std::size_t size() const { return dims[0] * dims[1] * dims[2] * dims[3]; }
};

// An operation graph, as far as the double knows any.
struct Convolution {
  enum Role { kOutput, kInput, kWeights, kBias };

  Role result = kOutput;
  std::array<CudnnTensor, 4> tensors{};
  bool has_bias = false;
  bool has_relu = false;
  std::array<std::int64_t, 2> padding{};
  std::array<std::int64_t, 2> strides{};
  std::array<std::int64_t, 2> dilations{};

  bool has_consistent_shapes() const;
  // The result is multiplied by `error`.
  void compute(float error) const;
};

}  // namespace gpu_double
