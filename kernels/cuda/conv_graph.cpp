#include "kernels/cuda/conv_graph.h"

#include <fmt/core.h>

#include <array>
#include <utility>

namespace trainerd::inline kernels::cuda {
namespace {

// A graph's tensors are bound by these ids. The last two never leave the GPU's registers.
enum Uid : Index { kInput = 1, kWeights, kOutput, kBias, kConvolved, kBiased };

bool is_plain(const WindowAxis& axis) {
  return axis.pad_before == axis.pad_after && axis.pad_before < axis.span();
}

cudnnDataType_t type_of(Precision precision) {
  if (precision == Precision::bf16) return CUDNN_DATA_BFLOAT16;
  return precision == Precision::fp16 ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT;
}

Descriptor tensor(Uid uid, Shape shape, Precision precision) {
  constexpr Index kAlignment = 16;
  const bool is_virtual = uid >= kConvolved;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
           is_virtual ? CUDNN_DATA_FLOAT : type_of(precision))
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

Descriptor convolution(const ConvProblem& problem, const Descriptor& output) {
  const OperationNames& names = kOperations[static_cast<int>(problem.direction)];
  // cuDNN infers the groups from the weights' channels.
  const Shape weights{problem.output.c, problem.input.c / problem.groups, problem.window.rows.size,
                      problem.window.columns.size};
  return Descriptor(names.type)
      .set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F)
      .set(names.beta, CUDNN_TYPE_FLOAT, 0.0F)
      .set_part(names.window, conv_descriptor(problem.window))
      .set_part(names.input, tensor(kInput, problem.input, problem.precision))
      .set_part(names.weights, tensor(kWeights, weights, problem.precision))
      .set_part(names.output, output)
      .finalize();
}

// The caller finalizes the result, since an add needs one more operand.
Descriptor pointwise(cudnnPointwiseMode_t mode, const Descriptor& from, const Descriptor& to) {
  const Descriptor function =
      Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
          .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
          .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .finalize();
  return Descriptor(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
      .set_part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function)
      .set_part(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, from)
      .set_part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, to);
}

std::vector<Descriptor> operations(const ConvProblem& problem, Fusion fusion) {
  const auto result = [&](Uid uid) { return tensor(uid, problem.output, problem.precision); };
  if (fusion == Fusion::none) return {convolution(problem, result(kOutput))};
  const Descriptor convolved = result(kConvolved);
  const Descriptor biased = result(fusion == Fusion::bias ? kOutput : kBiased);
  std::vector<Descriptor> all{convolution(problem, convolved),
                              pointwise(CUDNN_POINTWISE_ADD, convolved, biased)
                                  .set_part(CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                            tensor(kBias, {1, problem.output.c}, problem.precision))
                                  .finalize()};
  if (fusion == Fusion::bias_and_relu) {
    all.push_back(pointwise(CUDNN_POINTWISE_RELU_FWD, biased, result(kOutput)).finalize());
  }
  return all;
}

// Some descriptors must be told which GPU they are for.
Descriptor descriptor_for(cudnnBackendDescriptorType_t type, const PlanTarget& target) {
  Descriptor descriptor(type);
  if (target.describe) {
    target.describe(descriptor, type);
  } else if (type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
    descriptor.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, target.handle);
  } else if (type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    descriptor.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, target.handle);
  }
  return descriptor;
}

}  // namespace

ConvProblem ConvProblem::of(const Conv& op, Shape input, Precision precision, bool deterministic) {
  const Shape output = output_shape(op, {&input, 1});
  Window window = op.window;
  if (!is_plain(window.rows) || !is_plain(window.columns)) {
    input.h += std::exchange(window.rows.pad_before, 0) + std::exchange(window.rows.pad_after, 0);
    input.w +=
        std::exchange(window.columns.pad_before, 0) + std::exchange(window.columns.pad_after, 0);
  }
  const Filters filters{op.filters, input.c, window.cells(), op.groups};
  return {.precision = precision,
          .deterministic = deterministic,
          .input = Nhwc{input}.padded(),
          .output = Nhwc{output}.padded(),
          .window = window,
          .groups = op.groups / filters.merged_groups()};
}

ConvProblem ConvProblem::in(Direction other) const {
  ConvProblem turned = *this;
  turned.direction = other;
  return turned;
}

// Engines ask for fp32 partial sums of the weights. Those without Tensor Cores work in NCHW, and
// also ask for a transposed copy of the operands.
Index ConvProblem::workspace_bytes() const {
  constexpr Index kLeastBytes = Index{4} << 20;
  constexpr Index kMaxHalfBytes = Index{512} << 20;
  const Index tensors = (input.size() + output.size()) * value_bytes(precision);
  const Index partial_sums = 8 * filters().canonical_size() * kFloatBytes;
  const Index wanted = kLeastBytes + tensors + partial_sums;
  return precision == Precision::fp32 ? wanted : std::min(wanted, kMaxHalfBytes);
}

std::string ConvProblem::name() const {
  constexpr std::array kDirections{"forward", "input-gradient", "weight-gradient"};
  const auto axis = [](const WindowAxis& s) {
    return fmt::format("{}s{}p{}d{}", s.size, s.stride, s.pad_before, s.dilation);
  };
  return fmt::format("{}-{}-{}x{}x{}x{}-to-{}-by-{}x{}-g{}",
                     kDirections[static_cast<int>(direction)], name_of(precision), input.n, input.c,
                     input.h, input.w, output.c, axis(window.rows), axis(window.columns), groups);
}

cudnnStatus_t ConvPlan::run(cudnnHandle_t handle, const ConvOperands& io) const {
  const std::array<Index, 4> uids{kInput, kWeights, kOutput, kBias};
  const std::array addresses{io.input, io.weights, io.output, io.bias};
  const Index count = fusion == Fusion::none ? 3 : 4;
  const Descriptor pack =
      Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
          .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, uids.data())
          .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count, addresses.data())
          .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, io.workspace)
          .finalize();
  return cudnnBackendExecute(handle, descriptor.get(), pack.get());
}

ConvCandidates::ConvCandidates(const ConvProblem& problem, Fusion fusion, PlanTarget target)
    : problem_(problem), fusion_(fusion), target_(std::move(target)) {
  Descriptor graph = descriptor_for(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, target_);
  if (!graph.set_parts(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations(problem, fusion)).try_finalize()) {
    return;
  }
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    Descriptor heuristics = descriptor_for(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, target_);
    heuristics.set_part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (!heuristics.try_finalize()) continue;
    const std::vector<Descriptor> found =
        heuristics.parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    configurations_.insert(configurations_.end(), found.begin(), found.end());
    if (mode == CUDNN_HEUR_MODE_A) proposed_ = size();
  }
}

bool ConvCandidates::is_wanted(cudnnBackendNumericalNote_t note) const {
  const bool is_full = problem_.precision == Precision::fp32;
  switch (note) {
    case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
      return !problem_.deterministic;
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE:  // In fp32 that means TF32, with 10 mantissa bits.
      return !is_full;
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
    case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
      return false;
    case CUDNN_NUMERICAL_NOTE_WINOGRAD:  // Their transforms lose more bits than a half type has.
    case CUDNN_NUMERICAL_NOTE_FFT:
      return is_full;
    default:
      return true;
  }
}

std::optional<ConvPlan> ConvCandidates::plan(Index candidate) const {
  const Descriptor& configuration = configurations_[candidate];
  const Descriptor engine =
      configuration.parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR).at(0);
  for (const cudnnBackendNumericalNote_t note : engine.numerical_notes()) {
    if (!is_wanted(note)) return std::nullopt;
  }
  Descriptor plan = descriptor_for(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, target_);
  if (!plan.set_part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration).try_finalize() ||
      plan.number(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) > problem_.workspace_bytes()) {
    return std::nullopt;
  }
  return ConvPlan{fusion_, candidate, plan};
}

}  // namespace trainerd::inline kernels::cuda
