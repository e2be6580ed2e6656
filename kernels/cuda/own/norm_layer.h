// A NormLayer is one batch norm inside a kernel. It knows where the norm's operands lie, and
// computes its statistics. Several kernels hold one, since a batch norm fuses with many layers.
#pragma once

#include "kernels/cuda/layout.h"
#include "kernels/cuda/runtime.h"
#include "kernels/kernel.h"

namespace trainerd::inline kernels::cuda {

// The forward pass saves a vector of floats for each of the first four parts, with zeros in the
// padding. The last holds two fp16 vectors for cuDNN: output = input * scale + shift.
enum class NormPart { mean, gain, offset, inverse_stddev, half_scale_and_shift };
constexpr int kNormParts = 4;

struct NormLayer {
  static constexpr std::size_t kParameters = 4;

  BatchNorm op;
  Nhwc tensor;
  std::size_t input = 0;  // These three locate the layer among its kernel's operands.
  std::size_t first_parameter = 0;
  Index saved_offset = 0;
  bool serves_cudnn = false;

  // The saved memory also has room for the gradient of a weight that is not learned.
  Index saved_bytes() const {
    return round_up((kNormParts + 2) * tensor.channels() * kFloatBytes, kAlignmentBytes);
  }
  // This is enough for the partial sums of either pass.
  Index workspace_bytes() const;

  float* saved(const Operands& io, NormPart part) const {
    return reinterpret_cast<float*>(io.saved + saved_offset) +
           static_cast<Index>(part) * tensor.channels();
  }
  const float* weight(const Operands& io) const { return io.parameters[first_parameter]; }
  const float* bias(const Operands& io) const { return io.parameters[first_parameter + 1]; }
  float* weight_gradient(const Operands& io) const {
    if (op.learn_scale) return io.sums[first_parameter];
    return saved(io, NormPart::half_scale_and_shift) + tensor.channels();
  }
  float* bias_gradient(const Operands& io) const { return io.sums[first_parameter + 1]; }

  // These save the norms. The first also adds the slice's statistics to the step's sum.
  void use_batch_statistics(Queue queue, const Operands& io, const SliceContext& slice) const;
  void use_running_statistics(Queue queue, const Operands& io) const;
};

// These two serve a convolution with Form::input_norm, in fp16. Its input gradient is that of the
// ReLU's output at first, and they turn it into that of the norm's input. The second expects that
// cuDNN has masked it and has written the parameters' gradients.
void differentiate_rectified_norm(Queue queue, const NormLayer& layer, const Operands& io);
void correct_masked_gradient(Queue queue, const NormLayer& layer, const Operands& io);

}  // namespace trainerd::inline kernels::cuda
