// cuDNN's graph API, for convolutions and what can be fused with them. The engines that it proposes
// first are the ones that a careless caller should not take.

#include <cudnn.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>

#include "tests/gpu/doubles/cudnn_patterns.h"

using namespace gpu_double;

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace {

struct Engine {
  const char* name;
  double milliseconds;
  Index workspace_bytes;
  std::vector<cudnnBackendNumericalNote_t> notes{};
};
const std::vector<Engine> kEngines{
    {"unbuildable", 1, 0},
    {"unrunnable", 1, 0},
    {"greedy", 1, Index{1} << 40},
    {"slow and unordered", 9, 0, {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}},
    {"tensor core", 5, 4096, {CUDNN_NUMERICAL_NOTE_TENSOR_CORE}},
    {"fast and unordered", 3, 4096, {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}},
    {"fallback", 7, 1 << 16},
};

std::size_t size_of(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN || type == CUDNN_TYPE_CHAR) return 1;
  const bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR ||
                       type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  return is_wide ? 8 : 4;
}

// As on a Hopper card, only fp16 has engines that normalize their input, and the forward ones must
// write moments too. There is no fused bias in bf16, so that the way without one is tried too.
std::vector<Index> proposals(const Descriptor& heuristics) {
  const Convolution& conv = heuristics.graph;
  const cudaDataType_t type = conv.tensors.at(Convolution::kWeights).type;
  if (conv.has(Convolution::kBias) && type == CUDA_R_16BF) return {};
  if (conv.normalizes() && type != CUDA_R_16F) return {};
  if (conv.normalizes() && conv.result == Convolution::kOutput && !conv.has(Convolution::kSums))
    return {};
  const int mode = heuristics.one<int>(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE);
  return mode == CUDNN_HEUR_MODE_FALLBACK ? std::vector<Index>{6}
                                          : std::vector<Index>{0, 1, 2, 3, 4, 5};
}

// GPU_DOUBLE_FAULT names a fault and what it strikes, as in "slow-moments".
bool is_planted(const std::string& fault, const Convolution& conv) {
  const bool is_gradient = conv.has(Convolution::kMean);
  return (conv.has(Convolution::kSums) && has_fault(fault + "-moments")) ||
         (conv.has(Convolution::kBias) && has_fault(fault + "-bias")) ||
         (conv.has(Convolution::kScale) && has_fault(fault + "-norm")) ||
         (is_gradient && has_fault(fault + "-norm-gradients")) ||
         (conv.result == Convolution::kInput && has_fault(fault + "-input-gradient")) ||
         (conv.result == Convolution::kWeights && has_fault(fault + "-weight-gradient"));
}

Convolution::Errors errors_of(const Engine& engine, const Convolution& conv) {
  constexpr float kPlanted = 1.03F;
  static unsigned calls = getpid();
  Convolution::Errors errors{.sums_before_rounding = has_fault("unrounded-sums"),
                             .skips_last_element = is_planted("short", conv),
                             .adds_to_sums = is_planted("adding", conv)};
  const bool is_noted = !engine.notes.empty();
  if (is_noted && engine.notes[0] == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) {
    errors.result = 1 + static_cast<float>(++calls % 3) * 0x1p-23F;
  } else {
    errors.truncates_to_tf32 = is_noted && conv.tensors.at(conv.result).type == CUDA_R_32F;
  }
  const bool is_fastest = engine.milliseconds == 3;
  if (has_fault("convolution") || (is_fastest && has_fault("fastest-engine")))
    errors.result = kPlanted;
  const bool has_sums = conv.has(Convolution::kSums) || conv.has(Convolution::kMean);
  if (is_planted("wrong", conv)) (has_sums ? errors.sums : errors.result) = kPlanted;
  return errors;
}

// A serialized plan is the bytes of this.
struct FlatPlan {
  Index engine;
  ConvolutionSettings settings;
  std::array<std::optional<CudnnTensor>, Convolution::kGradientOffset + 1> tensors{};
};

std::vector<char> serialized(const Descriptor& plan) {
  FlatPlan flat{plan.engine, plan.graph};
  for (const auto& [role, tensor] : plan.graph.tensors) flat.tensors[role] = tensor;
  const auto* bytes = reinterpret_cast<const char*>(&flat);
  return {bytes, bytes + sizeof flat};
}

cudnnStatus_t restore(Descriptor& plan) {
  const auto flat =
      plan.one<FlatPlan>(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, CUDNN_TYPE_CHAR);
  plan.engine = flat.engine;
  plan.graph = {flat.settings};
  for (std::size_t role = 0; role < flat.tensors.size(); ++role) {
    if (const auto& tensor = flat.tensors[role])
      plan.graph.tensors[static_cast<Convolution::Role>(role)] = *tensor;
  }
  plan.is_final = true;
  return CUDNN_STATUS_SUCCESS;
}

template <class T>
cudnnStatus_t answer(const std::vector<T>& values, Index room, Index* count, void* into) {
  *count = into == nullptr ? std::ssize(values) : std::min<Index>(room, std::ssize(values));
  if (into != nullptr) std::copy_n(values.begin(), *count, static_cast<T*>(into));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t fill_parts(const Descriptor& source, const std::vector<Index>& engines,
                         cudnnBackendDescriptorType_t type, Index room, Index* count, void* into) {
  *count = into == nullptr ? std::ssize(engines) : std::min<Index>(room, std::ssize(engines));
  for (Index i = 0; into != nullptr && i < *count; ++i) {
    Descriptor& part = *static_cast<Descriptor**>(into)[i];
    if (part.type != type) return refuse(CUDNN_STATUS_BAD_PARAM, "results go to their own type");
    part = {type, {}, true, source.graph, engines[i]};
  }
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

std::size_t cudnnGetVersion() { return std::stoi(setting("GPU_DOUBLE_CUDNN", "91002")); }
std::size_t cudnnGetCudartVersion() {
  return std::stoi(setting("GPU_DOUBLE_CUDNNS_CUDA", std::to_string(CUDART_VERSION)));
}
const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return last_refusal().c_str(); }
void cudnnGetLastErrorString(char* text, std::size_t /*length*/) { text[0] = '\0'; }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  if (current_card() < 0) return refuse(CUDNN_STATUS_NOT_INITIALIZED, "the card is chosen first");
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}
cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* descriptor) {
  *descriptor = new Descriptor{type};
  return CUDNN_STATUS_SUCCESS;
}
cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  delete static_cast<Descriptor*>(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle, Name name,
                                       cudnnBackendAttributeType_t type, Index count,
                                       const void* values) {
  auto& descriptor = *static_cast<Descriptor*>(handle);
  bool is_in_order = !descriptor.is_final;
  for (Index i = 0; type == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < count; ++i) {
    is_in_order &= static_cast<Descriptor* const*>(values)[i]->is_final;
  }
  if (!is_in_order) return refuse(CUDNN_STATUS_BAD_PARAM, "parts are final, and the whole is not");
  const auto* bytes = static_cast<const char*>(values);
  descriptor.attributes[name] = {type, {bytes, bytes + count * size_of(type)}};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) try {
  auto& descriptor = *static_cast<Descriptor*>(handle);
  if (descriptor.type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
    descriptor.graph = graph_of(descriptor);
  } else if (descriptor.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    descriptor.graph = descriptor.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH).graph;
  } else if (descriptor.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    descriptor.one<void*>(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE);
    if (descriptor.attributes.contains(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION))
      return restore(descriptor);
    const Descriptor& configuration = descriptor.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    if (configuration.graph.tensors.size() > 3) trace("compiled");
    if (configuration.engine == 0) return CUDNN_STATUS_NOT_SUPPORTED;
    descriptor.graph = configuration.graph;
    descriptor.engine = configuration.engine;
  }
  descriptor.is_final = true;
  return CUDNN_STATUS_SUCCESS;
} catch (const std::out_of_range&) {
  return refuse(CUDNN_STATUS_BAD_PARAM, "a graph is whole, consistent and in packed NHWC");
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle, Name name,
                                       cudnnBackendAttributeType_t /*type*/, Index room,
                                       Index* count, void* into) {
  const auto& descriptor = *static_cast<Descriptor*>(handle);
  if (!descriptor.is_final) return refuse(CUDNN_STATUS_BAD_PARAM, "what is read is final");
  const Engine& engine = kEngines[descriptor.engine];
  switch (name) {
    case CUDNN_ATTR_ENGINEHEUR_RESULTS:
      return fill_parts(descriptor, proposals(descriptor), CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, room,
                        count, into);
    case CUDNN_ATTR_ENGINECFG_ENGINE:
      return fill_parts(descriptor, {descriptor.engine}, CUDNN_BACKEND_ENGINE_DESCRIPTOR, room,
                        count, into);
    case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE:
      return answer(engine.notes, room, count, into);
    case CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE:
      return answer(std::vector{engine.workspace_bytes}, room, count, into);
    case CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION:
      return answer(serialized(descriptor), room, count, into);
    default:
      return refuse(CUDNN_STATUS_BAD_PARAM, "the double knows the attribute");
  }
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan_handle,
                                  cudnnBackendDescriptor_t pack_handle) try {
  const auto& plan = *static_cast<Descriptor*>(plan_handle);
  const auto& pack = *static_cast<Descriptor*>(pack_handle);
  require(plan.is_final && pack.is_final && handle->stream != nullptr);
  if (plan.engine == 1) return CUDNN_STATUS_NOT_SUPPORTED;

  Convolution conv = plan.graph;
  const std::vector<Index> uids = pack.numbers(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto pointers =
      pack.list<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR);
  require(uids.size() == conv.tensors.size());
  std::vector<Access> accesses;
  for (auto& [role, tensor] : conv.tensors) {
    tensor.data = pointers.at(std::ranges::find(uids, tensor.uid) - uids.begin());
    accesses.push_back({tensor.data, tensor.size() * size_of(tensor.type), tensor.alignment});
  }
  const Engine& engine = kEngines[plan.engine];
  void* workspace = pack.one<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR);
  accesses.push_back({workspace, static_cast<std::size_t>(engine.workspace_bytes), 256, 0});
  if (!are_sound(accesses, "cuDNN")) return CUDNN_STATUS_BAD_PARAM;

  if (handle->stream->capture) {
    trace(std::string("engine ") + engine.name + (conv.tensors.size() > 3 ? ", fused" : ""));
  }
  enqueue_kernel(handle->stream, accesses,
                 engine.milliseconds + (is_planted("slow", conv) ? 50 : 0), [=, &engine] {
                   std::memset(workspace, 0xFF, engine.workspace_bytes);
                   conv.compute(errors_of(engine, conv));
                   if (is_planted("crash", conv)) sticky_error() = cudaErrorIllegalAddress;
                 });
  return CUDNN_STATUS_SUCCESS;
} catch (const std::out_of_range&) {
  return refuse(CUDNN_STATUS_BAD_PARAM, "a plan runs on a stream, with each of its tensors");
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
