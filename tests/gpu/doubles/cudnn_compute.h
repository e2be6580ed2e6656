// This computes, on the host, what the double of cuDNN is asked to run.
#pragma once

#include <array>
#include <cstdint>
#include <map>

#include "tests/gpu/doubles/machine.h"

namespace gpu_double {

// A tensor lies in NHWC.
struct CudnnTensor {
  std::array<std::int64_t, 4> dims{};  // N, C, H, W.
  cudaDataType_t type = CUDA_R_32F;
  std::int64_t uid = 0;
  std::size_t alignment = 1;
  void* data = nullptr;

  std::size_t size() const { return dims[0] * dims[1] * dims[2] * dims[3]; }
};

struct ConvolutionSettings {
  enum Role {
    kOutput,
    kInput,
    kWeights,
    kNormInput,
    // These three have a value for each channel of the output.
    kBias,
    kSums,
    kSquareSums,
    // The rest have one for each channel of the input.
    kScale,
    kShift,
    kMean,
    kInverseStddev,
    kNormWeight,
    kNormBias,
    kNormWeightGradient,
    kNormBiasGradient,
    kGradientFactor,
    kInputFactor,
    kGradientOffset,
  };

  Role result = kOutput;
  bool has_relu = false;  // It follows the bias.
  bool relu_passes_nan = false;
  std::array<std::int64_t, 2> padding{};
  std::array<std::int64_t, 2> strides{};
  std::array<std::int64_t, 2> dilations{};
};

// This is an operation graph, as far as the double knows any.
struct Convolution : ConvolutionSettings {
  // These settings make the double round as a real engine may, or plant a fault in its result.
  struct Errors {
    float result = 1;  // These two multiply the result, and the sums over the batch.
    float sums = 1;
    bool truncates_to_tf32 = false;
    bool sums_before_rounding = false;  // NVIDIA does not say which values its sums are of.
    bool skips_last_element = false;
    bool adds_to_sums = false;
  };

  std::map<Role, CudnnTensor> tensors{};

  bool has(Role role) const { return tensors.contains(role); }
  bool normalizes() const { return has(kScale) || has(kMean); }
  bool has_consistent_shapes() const;
  void compute(const Errors& errors) const;
};

}  // namespace gpu_double
