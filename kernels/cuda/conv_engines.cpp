#include "kernels/cuda/conv_engines.h"

#include <utility>

#include "base/error.h"
#include "kernels/cuda/conv_graph.h"

namespace trainerd::inline kernels::cuda {
namespace {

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

cudnnStatus_t ConvPlan::run(cudnnHandle_t handle, const ConvOperands& io) const {
  std::vector<Index> uids;
  std::vector<const void*> addresses;
  for (const ConvTensor role : tensors) {
    uids.push_back(uid_of(role));
    addresses.push_back(io[role]);
  }
  const Index count = std::ssize(tensors);
  const Descriptor pack =
      Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
          .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, uids.data())
          .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count, addresses.data())
          .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, io.workspace)
          .finalize();
  return cudnnBackendExecute(handle, descriptor.get(), pack.get());
}

ConvEngines::ConvEngines(const ConvProblem& problem, PlanTarget target)
    : problem_(problem), target_(std::move(target)) {
  Descriptor graph = descriptor_for(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, target_);
  if (!graph.set_parts(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations_of(problem)).try_finalize()) {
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

bool ConvEngines::is_wanted(cudnnBackendNumericalNote_t note) const {
  switch (note) {
    case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
      return !problem_.deterministic;
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE:  // In fp32 that means TF32, with 10 mantissa bits.
      return problem_.precision != Precision::fp32;
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
    case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
      return false;
    case CUDNN_NUMERICAL_NOTE_WINOGRAD:  // Their transforms lose more bits than a half type has.
    case CUDNN_NUMERICAL_NOTE_FFT:
      return !is_half(problem_.precision);
    default:
      return true;
  }
}

std::optional<ConvPlan> ConvEngines::plan(Index engine) const {
  const Descriptor& configuration = configurations_[engine];
  const Descriptor described =
      configuration.parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR).at(0);
  for (const cudnnBackendNumericalNote_t note : described.numerical_notes()) {
    if (!is_wanted(note)) return std::nullopt;
  }
  Descriptor plan = descriptor_for(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, target_);
  if (!plan.set_part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration).try_finalize() ||
      plan.number(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) > problem_.workspace_bytes()) {
    return std::nullopt;
  }
  return ConvPlan{engine, problem_.tensors(), plan};
}

std::optional<ConvPlan> ConvEngines::restored_plan(Index engine, std::string_view serialized) const
    try {
  if (serialized.empty()) return std::nullopt;
  Descriptor plan = descriptor_for(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, target_);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, std::ssize(serialized),
           serialized.data());
  return ConvPlan{engine, problem_.tensors(), plan.finalize()};
} catch (const Failure&) {
  return std::nullopt;
}

}  // namespace trainerd::inline kernels::cuda
