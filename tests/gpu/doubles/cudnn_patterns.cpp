#include "tests/gpu/doubles/cudnn_patterns.h"

#include <optional>

namespace gpu_double {
namespace {

using Role = Convolution::Role;

CudnnTensor tensor_of(const Descriptor& tensor) {
  const std::vector<Index> d = tensor.numbers(CUDNN_ATTR_TENSOR_DIMENSIONS);
  require(d.size() == 4 && d[1] % 8 == 0);
  require(tensor.numbers(CUDNN_ATTR_TENSOR_STRIDES) ==
          std::vector<Index>{d[1] * d[2] * d[3], 1, d[1] * d[3], d[1]});
  const std::map<cudnnDataType_t, cudaDataType_t> types{{CUDNN_DATA_FLOAT, CUDA_R_32F},
                                                        {CUDNN_DATA_HALF, CUDA_R_16F},
                                                        {CUDNN_DATA_BFLOAT16, CUDA_R_16BF}};
  return {{d[0], d[1], d[2], d[3]},
          types.at(tensor.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE)),
          tensor.numbers(CUDNN_ATTR_TENSOR_UNIQUE_ID).at(0),
          static_cast<std::size_t>(tensor.numbers(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT).at(0))};
}

// This reads a graph's operations in order, and checks that each takes what the last one gave.
class PatternReader {
 public:
  explicit PatternReader(const Descriptor& graph)
      : operations_(
            graph.list<void*>(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR)) {}

  Convolution read() && {
    const Descriptor* input = nullptr;
    if (is_next(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)) {
      input = &next().part(CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
      bind(Role::kInput, *input);
      input = &pointwise(CUDNN_POINTWISE_MUL, *input, Role::kScale);
      input = &pointwise(CUDNN_POINTWISE_ADD, *input, Role::kShift);
      input = &pointwise(CUDNN_POINTWISE_RELU_FWD, *input);
    }
    const Descriptor* result = &convolution(input);
    if (conv_.result == Role::kInput && has_next()) {
      result = &norm_gradients(*result);
    } else if (is_next(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)) {
      result = &pointwise(CUDNN_POINTWISE_ADD, *result, Role::kBias);
      conv_.has_relu = is_next(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
      if (conv_.has_relu) result = &pointwise(CUDNN_POINTWISE_RELU_FWD, *result);
    }
    bind(conv_.result, *result);
    if (has_next()) moments(*result);
    require(!has_next() && conv_.has_consistent_shapes());
    return conv_;
  }

 private:
  bool has_next() const { return taken_ < operations_.size(); }
  const Descriptor& next() const { return *static_cast<Descriptor*>(operations_.at(taken_)); }
  bool is_next(cudnnBackendDescriptorType_t type) const {
    return has_next() && next().type == type;
  }
  const Descriptor& take() { return *static_cast<Descriptor*>(operations_.at(taken_++)); }

  void bind(Role role, const Descriptor& tensor) {
    require(tensor.one<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN) == 0);
    conv_.tensors[role] = tensor_of(tensor);
  }
  static void require_same(const Descriptor& a, const Descriptor& b) {
    require(tensor_of(a).uid == tensor_of(b).uid);
  }

  const Descriptor& take_pointwise(cudnnPointwiseMode_t mode, const Descriptor& from) {
    const Descriptor& operation = take();
    const Descriptor& function = operation.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    require(function.one<int>(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE) == mode);
    require_same(operation.part(CUDNN_ATTR_OPERATION_POINTWISE_XDESC), from);
    if (mode == CUDNN_POINTWISE_RELU_FWD) {
      conv_.relu_passes_nan = function.attributes.contains(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION) &&
                              function.one<int>(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION,
                                                CUDNN_TYPE_NAN_PROPOGATION) == CUDNN_PROPAGATE_NAN;
    }
    return operation;
  }
  const Descriptor& pointwise(cudnnPointwiseMode_t mode, const Descriptor& from,
                              std::optional<Role> vector = {}) {
    const Descriptor& operation = take_pointwise(mode, from);
    if (vector) bind(*vector, operation.part(CUDNN_ATTR_OPERATION_POINTWISE_BDESC));
    return operation.part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
  }

  // A direction's attributes are numbered alpha, beta, the window, the weights, the input and the
  // output. This returns the one that the direction writes.
  const Descriptor& convolution(const Descriptor* normalized_input) {
    const std::map<cudnnBackendDescriptorType_t, std::pair<Role, int>> directions{
        {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
         {Role::kOutput, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA}},
        {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
         {Role::kInput, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA}},
        {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
         {Role::kWeights, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA}}};
    const Descriptor& operation = take();
    const auto direction = directions.at(operation.type);
    const auto name = [&](int place) { return static_cast<Name>(direction.second + place); };
    require(operation.one<float>(name(0), CUDNN_TYPE_FLOAT) == 1 &&
            operation.one<float>(name(1), CUDNN_TYPE_FLOAT) == 0);
    conv_.result = direction.first;
    read_window(operation.part(name(2)));
    const auto tensor = [&](Role role) -> const Descriptor& {
      return operation.part(name(5 - role));
    };
    for (const Role role : {Role::kOutput, Role::kInput, Role::kWeights}) {
      if (role == Role::kInput && normalized_input != nullptr) {
        require_same(tensor(role), *normalized_input);
      } else if (role != conv_.result) {
        bind(role, tensor(role));
      }
    }
    return tensor(conv_.result);
  }

  void read_window(const Descriptor& window) {
    const auto pair = [&](Name name) {
      return std::array{window.numbers(name).at(0), window.numbers(name).at(1)};
    };
    conv_.padding = pair(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
    conv_.strides = pair(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
    conv_.dilations = pair(CUDNN_ATTR_CONVOLUTION_DILATIONS);
    require(pair(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS) == conv_.padding);
    require(window.one<int>(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE) ==
            CUDNN_CROSS_CORRELATION);
  }

  void moments(const Descriptor& output) {
    const Descriptor& operation = take();
    require(conv_.result == Role::kOutput);
    require_same(operation.part(CUDNN_ATTR_OPERATION_GENSTATS_XDESC), output);
    bind(Role::kSums, operation.part(CUDNN_ATTR_OPERATION_GENSTATS_SUMDESC));
    bind(Role::kSquareSums, operation.part(CUDNN_ATTR_OPERATION_GENSTATS_SQSUMDESC));
  }

  // This returns the masked gradient.
  const Descriptor& norm_gradients(const Descriptor& gradient) {
    const Descriptor* x = &next().part(CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
    bind(Role::kNormInput, *x);
    x = &pointwise(CUDNN_POINTWISE_SUB, *x, Role::kMean);
    x = &pointwise(CUDNN_POINTWISE_MUL, *x, Role::kInverseStddev);
    x = &pointwise(CUDNN_POINTWISE_MUL, *x, Role::kNormWeight);
    x = &pointwise(CUDNN_POINTWISE_ADD, *x, Role::kNormBias);
    const Descriptor& relu = take_pointwise(CUDNN_POINTWISE_RELU_BWD, *x);
    require_same(relu.part(CUDNN_ATTR_OPERATION_POINTWISE_DYDESC), gradient);
    const Descriptor& masked = relu.part(CUDNN_ATTR_OPERATION_POINTWISE_DXDESC);

    const Descriptor& sums = take();
    require_same(sums.part(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_DY_DESC), masked);
    for (const auto& [name, role] :
         {std::pair(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_X_DESC, Role::kNormInput),
          std::pair(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_MEAN_DESC, Role::kMean),
          std::pair(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_INVSTD_DESC, Role::kInverseStddev),
          std::pair(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_BN_SCALE_DESC, Role::kNormWeight)}) {
      require(tensor_of(sums.part(name)).uid == conv_.tensors.at(role).uid);
    }
    bind(Role::kNormWeightGradient, sums.part(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_DBN_SCALE_DESC));
    bind(Role::kNormBiasGradient, sums.part(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_DBN_BIAS_DESC));
    bind(Role::kGradientFactor, sums.part(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_EQ_DY_SCALE_DESC));
    bind(Role::kInputFactor, sums.part(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_EQ_X_SCALE_DESC));
    bind(Role::kGradientOffset, sums.part(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_EQ_BIAS));
    return masked;
  }

  std::vector<void*> operations_;
  std::size_t taken_ = 0;
  Convolution conv_;
};

}  // namespace

Convolution graph_of(const Descriptor& graph) {
  graph.one<void*>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE);
  return PatternReader(graph).read();
}

}  // namespace gpu_double
