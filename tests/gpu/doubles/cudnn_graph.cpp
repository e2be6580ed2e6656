// cuDNN's graph API, for convolutions with a bias and a ReLU. The engines that it proposes first
// are the ones that a careless caller should not take.

#include <cudnn.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "tests/gpu/doubles/cudnn_compute.h"

using namespace gpu_double;

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace {

using Index = std::int64_t;
using Name = cudnnBackendAttributeName_t;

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

struct Descriptor {
  struct Attribute {
    cudnnBackendAttributeType_t type;
    std::vector<char> bytes;
  };

  cudnnBackendDescriptorType_t type;
  std::map<Name, Attribute> attributes{};
  bool is_final = false;
  Convolution graph{};
  Index engine = 0;

  // These throw std::out_of_range for an attribute that is missing or has another type.
  template <class T>
  std::vector<T> list(Name name, cudnnBackendAttributeType_t expected) const {
    const Attribute& attribute = attributes.at(name);
    if (attribute.type != expected) throw std::out_of_range("type");
    std::vector<T> values(attribute.bytes.size() / sizeof(T));
    std::memcpy(values.data(), attribute.bytes.data(), attribute.bytes.size());
    return values;
  }
  template <class T>
  T one(Name name, cudnnBackendAttributeType_t expected) const {
    return list<T>(name, expected).at(0);
  }
  std::vector<Index> numbers(Name name) const { return list<Index>(name, CUDNN_TYPE_INT64); }
  const Descriptor& part(Name name) const {
    return *static_cast<Descriptor*>(one<void*>(name, CUDNN_TYPE_BACKEND_DESCRIPTOR));
  }
};

void require(bool holds) {
  if (!holds) throw std::out_of_range("value");
}

std::size_t size_of(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN) return sizeof(bool);
  const bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR ||
                       type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  return is_wide ? 8 : 4;
}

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

// A direction's attributes are numbered alpha, beta, the window, the weights, the input, the
// output.
Convolution convolution_of(const Descriptor& operation) {
  const std::map<cudnnBackendDescriptorType_t, std::pair<Convolution::Role, int>> directions{
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
       {Convolution::kOutput, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA}},
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
       {Convolution::kInput, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA}},
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
       {Convolution::kWeights, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA}}};
  const auto direction = directions.at(operation.type);
  const auto name = [&](int place) { return static_cast<Name>(direction.second + place); };
  require(operation.one<float>(name(0), CUDNN_TYPE_FLOAT) == 1 &&
          operation.one<float>(name(1), CUDNN_TYPE_FLOAT) == 0);
  const Descriptor& window = operation.part(name(2));
  const std::vector<Index> padding = window.numbers(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
  const std::vector<Index> strides = window.numbers(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
  const std::vector<Index> dilations = window.numbers(CUDNN_ATTR_CONVOLUTION_DILATIONS);
  require(window.numbers(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS) == padding);
  require(window.one<int>(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE) ==
          CUDNN_CROSS_CORRELATION);
  return {.result = direction.first,
          .tensors = {tensor_of(operation.part(name(5))), tensor_of(operation.part(name(4))),
                      tensor_of(operation.part(name(3)))},
          .padding = {padding.at(0), padding.at(1)},
          .strides = {strides.at(0), strides.at(1)},
          .dilations = {dilations.at(0), dilations.at(1)}};
}

Convolution graph_of(const Descriptor& graph) {
  graph.one<void*>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE);
  const auto operations =
      graph.list<void*>(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR);
  Convolution conv = convolution_of(*static_cast<Descriptor*>(operations.at(0)));
  for (std::size_t i = 1; i < operations.size(); ++i) {
    const auto& next = *static_cast<Descriptor*>(operations[i]);
    const Descriptor& from = next.part(CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
    require(tensor_of(from).uid == conv.tensors[Convolution::kOutput].uid &&
            from.one<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN) != 0);
    const int mode = next.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR)
                         .one<int>(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE);
    require(i <= 2 && mode == (i == 1 ? CUDNN_POINTWISE_ADD : CUDNN_POINTWISE_RELU_FWD));
    (i == 1 ? conv.has_bias : conv.has_relu) = true;
    if (i == 1) conv.tensors[3] = tensor_of(next.part(CUDNN_ATTR_OPERATION_POINTWISE_BDESC));
    conv.tensors[Convolution::kOutput] = tensor_of(next.part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC));
  }
  require(conv.has_consistent_shapes());
  return conv;
}

// There is no fusion in bf16, so that the way without one is tried too.
std::vector<Index> proposals(const Descriptor& heuristics) {
  const Convolution& conv = heuristics.graph;
  if (conv.has_bias && conv.tensors[0].type == CUDA_R_16BF) return {};
  const int mode = heuristics.one<int>(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE);
  return mode == CUDNN_HEUR_MODE_FALLBACK ? std::vector<Index>{6}
                                          : std::vector<Index>{0, 1, 2, 3, 4, 5};
}

// What an engine multiplies its results by.
float error_of(const Engine& engine, const Convolution& conv) {
  static unsigned calls = getpid();
  if (setting("GPU_DOUBLE_FAULT") == "convolution") return 1.03F;
  if (engine.notes.empty()) return 1;
  if (engine.notes[0] == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) {
    return 1 + static_cast<float>(++calls % 3) * 0x1p-23F;
  }
  return conv.tensors[0].type == CUDA_R_32F ? 1 + 0x1p-10F : 1;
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
    const Descriptor& configuration = descriptor.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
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
  require(uids.size() == (conv.has_bias ? 4U : 3U));
  std::vector<Access> accesses;
  for (std::size_t role = 0; role < uids.size(); ++role) {
    CudnnTensor& tensor = conv.tensors[role];
    tensor.data = pointers.at(std::ranges::find(uids, tensor.uid) - uids.begin());
    accesses.push_back({tensor.data, tensor.size() * size_of(tensor.type), tensor.alignment});
  }
  const Engine& engine = kEngines[plan.engine];
  void* workspace = pack.one<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR);
  accesses.push_back({workspace, static_cast<std::size_t>(engine.workspace_bytes), 256, 0});
  if (!are_sound(accesses, "cuDNN")) return CUDNN_STATUS_BAD_PARAM;

  if (handle->stream->capture) {
    trace(std::string("engine ") + engine.name + (conv.has_bias ? ", fused" : ""));
  }
  enqueue_kernel(handle->stream, accesses, engine.milliseconds, [=, &engine] {
    std::memset(workspace, 0xFF, engine.workspace_bytes);
    conv.compute(error_of(engine, conv));
  });
  return CUDNN_STATUS_SUCCESS;
} catch (const std::out_of_range&) {
  return refuse(CUDNN_STATUS_BAD_PARAM, "a plan runs on a stream, with each of its tensors");
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
