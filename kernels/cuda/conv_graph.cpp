#include "kernels/cuda/conv_graph.h"

#include <array>

namespace trainerd::inline kernels::cuda {
namespace {

cudnnDataType_t type_of(Precision precision) {
  if (precision == Precision::bf16) return CUDNN_DATA_BFLOAT16;
  return precision == Precision::fp16 ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT;
}

Descriptor describe_tensor(Index uid, Shape shape, Precision precision, bool is_virtual) {
  constexpr Index kAlignment = 16;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type_of(precision))
      .set_numbers(CUDNN_ATTR_TENSOR_DIMENSIONS, {shape.n, shape.c, shape.h, shape.w})
      .set_numbers(CUDNN_ATTR_TENSOR_STRIDES, {shape.sample_size(), 1, shape.w * shape.c, shape.c})
      .set_numbers(CUDNN_ATTR_TENSOR_UNIQUE_ID, {uid})
      .set_numbers(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {kAlignment})
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual)
      .finalize();
}

Descriptor conv_descriptor(const Window& window) {
  const std::vector<Index> padding{window.rows.pad_before, window.columns.pad_before};
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set_numbers(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2})
      .set_numbers(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, padding)
      .set_numbers(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, padding)
      .set_numbers(CUDNN_ATTR_CONVOLUTION_DILATIONS,
                   {window.rows.dilation, window.columns.dilation})
      .set_numbers(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES,
                   {window.rows.stride, window.columns.stride})
      .finalize();
}

// Each direction has its own names for the same six attributes.
struct OperationNames {
  cudnnBackendDescriptorType_t type;
  Descriptor::Attribute alpha, beta, window, input, weights, output;
};
constexpr std::array<OperationNames, 3> kOperations{{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
}};

Descriptor pointwise_function(cudnnPointwiseMode_t mode) {
  Descriptor function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  function.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
  // By default a ReLU turns a NaN into zero, which would hide that a run has diverged.
  if (mode == CUDNN_POINTWISE_RELU_FWD || mode == CUDNN_POINTWISE_RELU_BWD)
    function.set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION,
                 CUDNN_PROPAGATE_NAN);
  return function.finalize();
}

// cuDNN picks its fused engines by the exact pattern, so the order of these operations matters.
class GraphBuilder {
 public:
  explicit GraphBuilder(const ConvProblem& problem) : problem_(problem) {}

  std::vector<Descriptor> build() && {
    const ConvFusion& fusion = problem_.fusion;
    if (fusion.input_norm && problem_.direction == Direction::input_gradient) {
      const Descriptor gradient = unstored(problem_.input);
      add_convolution(gradient, stored(ConvTensor::output));
      add_norm_gradients(gradient);
      return std::move(operations_);
    }
    const Descriptor input = fusion.input_norm ? normalized_input() : stored(ConvTensor::input);
    if (fusion.bias) {
      const Descriptor convolved = unstored(problem_.output);
      add_convolution(input, convolved);
      add_bias(convolved);
    } else {
      add_convolution(input, stored(ConvTensor::output));
    }
    if (fusion.moments) add_moments();
    return std::move(operations_);
  }

 private:
  Descriptor stored(ConvTensor role) const {
    const auto [shape, precision] = problem_.tensor(role);
    return describe_tensor(uid_of(role), shape, precision, false);
  }
  // Such a tensor never leaves the GPU's registers.
  Descriptor unstored(Shape shape) {
    return describe_tensor(next_uid_++, shape, Precision::fp32, true);
  }

  void add_convolution(const Descriptor& input, const Descriptor& output) {
    const OperationNames& names = kOperations[static_cast<int>(problem_.direction)];
    operations_.push_back(Descriptor(names.type)
                              .set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F)
                              .set(names.beta, CUDNN_TYPE_FLOAT, 0.0F)
                              .set_part(names.window, conv_descriptor(problem_.window))
                              .set_part(names.input, input)
                              .set_part(names.weights, stored(ConvTensor::weights))
                              .set_part(names.output, output)
                              .finalize());
  }

  // This returns `to`.
  Descriptor add_pointwise(cudnnPointwiseMode_t mode, const Descriptor& from,
                           std::optional<ConvTensor> vector, const Descriptor& to) {
    Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation.set_part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, pointwise_function(mode))
        .set_part(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, from)
        .set_part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, to);
    if (vector) operation.set_part(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, stored(*vector));
    operations_.push_back(operation.finalize());
    return to;
  }

  void add_bias(const Descriptor& convolved) {
    const bool relu = problem_.fusion.relu;
    const Descriptor biased =
        add_pointwise(CUDNN_POINTWISE_ADD, convolved, ConvTensor::bias,
                      relu ? unstored(problem_.output) : stored(ConvTensor::output));
    if (relu) add_pointwise(CUDNN_POINTWISE_RELU_FWD, biased, {}, stored(ConvTensor::output));
  }

  Descriptor normalized_input() {
    Descriptor x = stored(ConvTensor::input);
    x = add_pointwise(CUDNN_POINTWISE_MUL, x, ConvTensor::scale, unstored(problem_.input));
    x = add_pointwise(CUDNN_POINTWISE_ADD, x, ConvTensor::shift, unstored(problem_.input));
    return add_pointwise(CUDNN_POINTWISE_RELU_FWD, x, {}, unstored(problem_.input));
  }

  void add_moments() {
    operations_.push_back(
        Descriptor(CUDNN_BACKEND_OPERATION_GEN_STATS_DESCRIPTOR)
            .set(CUDNN_ATTR_OPERATION_GENSTATS_MODE, CUDNN_TYPE_GENSTATS_MODE,
                 CUDNN_GENSTATS_SUM_SQSUM)
            .set(CUDNN_ATTR_OPERATION_GENSTATS_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
            .set_part(CUDNN_ATTR_OPERATION_GENSTATS_XDESC, stored(ConvTensor::output))
            .set_part(CUDNN_ATTR_OPERATION_GENSTATS_SUMDESC, stored(ConvTensor::sums))
            .set_part(CUDNN_ATTR_OPERATION_GENSTATS_SQSUMDESC, stored(ConvTensor::square_sums))
            .finalize());
  }

  // The batch norm is computed again, since its sign decides where the gradient passes the ReLU.
  void add_norm_gradients(const Descriptor& gradient) {
    Descriptor x = stored(ConvTensor::norm_input);
    for (const auto& [mode, vector] : {std::pair(CUDNN_POINTWISE_SUB, ConvTensor::mean),
                                       std::pair(CUDNN_POINTWISE_MUL, ConvTensor::inverse_stddev),
                                       std::pair(CUDNN_POINTWISE_MUL, ConvTensor::norm_weight),
                                       std::pair(CUDNN_POINTWISE_ADD, ConvTensor::norm_bias)}) {
      x = add_pointwise(mode, x, vector, unstored(problem_.input));
    }
    operations_.push_back(
        Descriptor(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
            .set_part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
                      pointwise_function(CUDNN_POINTWISE_RELU_BWD))
            .set_part(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x)
            .set_part(CUDNN_ATTR_OPERATION_POINTWISE_DYDESC, gradient)
            .set_part(CUDNN_ATTR_OPERATION_POINTWISE_DXDESC, stored(ConvTensor::input))
            .finalize());
    Descriptor sums(CUDNN_BACKEND_OPERATION_BN_BWD_WEIGHTS_DESCRIPTOR);
    sums.set(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
    for (const auto& [name, role] : kNormGradientOperands) sums.set_part(name, stored(role));
    operations_.push_back(sums.finalize());
  }

  static constexpr std::array<std::pair<Descriptor::Attribute, ConvTensor>, 10>
      kNormGradientOperands{{
          {CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_DY_DESC, ConvTensor::input},
          {CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_X_DESC, ConvTensor::norm_input},
          {CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_MEAN_DESC, ConvTensor::mean},
          {CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_INVSTD_DESC, ConvTensor::inverse_stddev},
          {CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_BN_SCALE_DESC, ConvTensor::norm_weight},
          {CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_DBN_SCALE_DESC, ConvTensor::norm_weight_gradient},
          {CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_DBN_BIAS_DESC, ConvTensor::norm_bias_gradient},
          {CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_EQ_DY_SCALE_DESC, ConvTensor::gradient_factor},
          {CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_EQ_X_SCALE_DESC, ConvTensor::input_factor},
          {CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_EQ_BIAS, ConvTensor::gradient_offset},
      }};

  const ConvProblem& problem_;
  std::vector<Descriptor> operations_;
  Index next_uid_ = kConvTensors + 1;
};

}  // namespace

std::vector<Descriptor> operations_of(const ConvProblem& problem) {
  return GraphBuilder(problem).build();
}

}  // namespace trainerd::inline kernels::cuda
