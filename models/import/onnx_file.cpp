#include "models/import/onnx_file.h"

#include <google/protobuf/unknown_field_set.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "models/io/tensor_file.h"

namespace trainerd::importer {
namespace {

using Proto = onnx::TensorProto;

constexpr Index kMaxFileBytes = (Index{1} << 31) - 1;  // Protobuf parses no more.
constexpr Index kMaxNodes = 100'000;                   // It limits the initializers too.
constexpr int kMaxNesting = 8;
constexpr int kMaxConnections = 1024;  // It limits the inputs, and the outputs, of one node.
constexpr std::size_t kMaxRank = 8;
constexpr Index kMaxValues = Index{1} << 36;
constexpr Index kFirstOpset = 9;

// This returns "" for a type that is not floating-point.
const char* float_type_name(Index type) {
  return type == Proto::FLOAT      ? "F32"
         : type == Proto::DOUBLE   ? "F64"
         : type == Proto::FLOAT16  ? "F16"
         : type == Proto::BFLOAT16 ? "BF16"
                                   : "";
}

// This returns 0 for a type that trainerd cannot read.
Index element_bytes(int type) {
  if (is_float_type(type)) return float_type_bytes(float_type_name(type));
  if (type == Proto::BOOL || type == Proto::UINT8 || type == Proto::INT8) return 1;
  return type == Proto::INT64 ? 8 : type == Proto::INT32 ? 4 : 0;
}

// A typed field may hold each element in a wider integer, whose low bytes come first.
template <class Field>
std::string packed(const Field& field, Index width) {
  std::string bytes;
  for (const auto element : field) bytes.append(reinterpret_cast<const char*>(&element), width);
  return bytes;
}

std::string inline_bytes(Proto& proto) {
  if (proto.has_raw_data()) return std::move(*proto.mutable_raw_data());
  const int type = proto.data_type();
  if (type == Proto::FLOAT) return packed(proto.float_data(), 4);
  if (type == Proto::DOUBLE) return packed(proto.double_data(), 8);
  if (type == Proto::INT64) return packed(proto.int64_data(), 8);
  return packed(proto.int32_data(), element_bytes(type));
}

std::string all_bytes(const OnnxTensor& tensor) {
  if (element_bytes(tensor.type) == 0)
    throw BadInput("it has a tensor of ONNX's type {}, which trainerd cannot read", tensor.type);
  if (tensor.external.empty()) return tensor.bytes;
  std::string bytes(size_of(tensor.dims) * element_bytes(tensor.type), 0);
  open_as_input(tensor.external)
      .read_exactly(tensor.external_offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

template <class Element>
std::vector<double> elements_in(const std::string& bytes) {
  std::vector<Element> elements(bytes.size() / sizeof(Element));
  if (!bytes.empty()) std::memcpy(elements.data(), bytes.data(), bytes.size());
  return {elements.begin(), elements.end()};
}

// Debian 12's schema is older than the metadata of nodes and graphs. Reading those by their field
// numbers works with any schema. The caller first clears the message's large fields.
template <class Message>
std::map<std::string, std::string> metadata_in(const Message& message, int field_number) {
  google::protobuf::UnknownFieldSet fields;
  std::map<std::string, std::string> metadata;
  if (!fields.ParseFromString(message.SerializeAsString())) return metadata;
  for (int i = 0; i < fields.field_count(); ++i) {
    const google::protobuf::UnknownField& field = fields.field(i);
    onnx::StringStringEntryProto entry;
    if (field.number() == field_number &&
        field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED &&
        entry.ParseFromString(std::string(field.length_delimited()))) {
      metadata[entry.key()] = entry.value();
    }
  }
  return metadata;
}

// This moves the contents of ONNX's messages into our structs.
class Converter {
 public:
  explicit Converter(const Path& path) : folder_(absolute_path(path).parent_path()) {}

  OnnxGraph graph_of(onnx::GraphProto& proto, int depth) {
    if (depth > kMaxNesting) throw BadInput("its graphs are nested more than {} deep", kMaxNesting);
    nodes_ += proto.node_size();
    initializers_ += proto.initializer_size();
    if (nodes_ > kMaxNodes) throw BadInput("it has more than {} nodes", kMaxNodes);
    if (initializers_ > kMaxNodes) throw BadInput("it has more than {} initializers", kMaxNodes);
    OnnxGraph graph;
    for (Proto& tensor : *proto.mutable_initializer()) {
      if (!graph.initializers.emplace(tensor.name(), tensor_of(tensor)).second)
        throw BadInput("it has two initializers named '{}'", printable(tensor.name()));
    }
    for (onnx::NodeProto& node : *proto.mutable_node()) graph.nodes.push_back(node_of(node, depth));
    for (const onnx::ValueInfoProto& input : proto.input()) {
      if (!graph.initializers.contains(input.name())) graph.inputs.push_back(input.name());
    }
    for (const onnx::ValueInfoProto& output : proto.output())
      graph.outputs.push_back(output.name());
    proto.clear_node();
    proto.clear_initializer();
    return graph;
  }

 private:
  OnnxNode node_of(onnx::NodeProto& proto, int depth) {
    constexpr int kMetadataField = 9;
    OnnxNode node;
    node.op = is_among(proto.domain(), {"", "ai.onnx"}) ? proto.op_type()
                                                        : proto.domain() + "." + proto.op_type();
    node.name = proto.name();
    if (std::max(proto.input_size(), proto.output_size()) > kMaxConnections)
      throw BadInput("{} has more than {} inputs or outputs", node.label(), kMaxConnections);
    node.inputs.assign(proto.input().begin(), proto.input().end());
    node.outputs.assign(proto.output().begin(), proto.output().end());
    for (onnx::AttributeProto& given : *proto.mutable_attribute()) {
      OnnxAttribute& attribute = node.attributes[given.name()];
      if (given.has_f()) attribute.numbers.push_back(given.f());
      if (given.has_i()) attribute.numbers.push_back(static_cast<double>(given.i()));
      for (const float number : given.floats()) attribute.numbers.push_back(number);
      for (const Index number : given.ints())
        attribute.numbers.push_back(static_cast<double>(number));
      attribute.text = given.s();
      if (given.has_t()) attribute.tensor = tensor_of(*given.mutable_t());
      if (given.has_g())
        attribute.graph = std::make_shared<OnnxGraph>(graph_of(*given.mutable_g(), depth + 1));
    }
    proto.clear_attribute();
    auto metadata = metadata_in(proto, kMetadataField);
    node.fx_call = std::move(metadata["pkg.torch.onnx.fx_node"]);
    node.module_scopes = std::move(metadata["pkg.torch.onnx.name_scopes"]);
    return node;
  }

  SharedTensor tensor_of(Proto& proto) const try {
    OnnxTensor tensor{{proto.dims().begin(), proto.dims().end()}, proto.data_type(), ""};
    const Index bytes = size_of(tensor.dims) * element_bytes(tensor.type);
    if (proto.data_location() == Proto::EXTERNAL) {
      locate(tensor, proto, bytes);
    } else if (element_bytes(tensor.type) > 0) {
      tensor.bytes = inline_bytes(proto);
      if (std::ssize(tensor.bytes) != bytes)
        throw BadInput("it has {} bytes, but its shape needs {}", tensor.bytes.size(), bytes);
    }
    return std::make_shared<OnnxTensor>(std::move(tensor));
  } catch (const BadInput& error) {
    throw BadInput("tensor '{}': {}", printable(proto.name()), error.what());
  }

  void locate(OnnxTensor& tensor, const Proto& proto, Index bytes) const {
    std::map<std::string, std::string> entries{{"offset", "0"}, {"length", std::to_string(bytes)}};
    for (const auto& entry : proto.external_data()) entries[entry.key()] = entry.value();
    tensor.external = file_inside_folder(entries["location"]);
    const Index size = open_as_input(tensor.external).size();
    tensor.external_offset = parse_number<Index>(entries["offset"]).value_or(-1);
    if (bytes > 0 && parse_number<Index>(entries["length"]) != bytes)
      throw BadInput("its external data has {} bytes, not {}", printable(entries["length"]), bytes);
    if (tensor.external_offset < 0 || tensor.external_offset > size - bytes) {
      throw BadInput("its {} bytes at offset {} are not inside {}, which has {}", bytes,
                     printable(entries["offset"]), printable(tensor.external.string()), size);
    }
  }

  // A model that could name any file would copy that file into the weights that it publishes.
  Path file_inside_folder(const std::string& location) const {
    const auto leaves = [](const Path& path) {
      return path.is_absolute() || (!path.empty() && *path.begin() == "..");
    };
    const auto outside = [&](const char* how) {
      return BadInput("its external data '{}' {} outside the model's folder, {}. Copy it there",
                      printable(location), how, folder_.string());
    };
    if (leaves(Path(location).lexically_normal())) throw outside("is");
    std::error_code error;
    const Path real_folder = canonical(folder_, error);
    Path real = canonical(real_folder / location, error);
    if (!error && leaves(real.lexically_relative(real_folder))) throw outside("links to a file");
    if (error || location.find('\0') != std::string::npos || !is_regular_file(real, error)) {
      throw BadInput("its external data '{}' is not a file in {}. Keep it beside the model",
                     printable(location), folder_.string());
    }
    return real;
  }

  Path folder_;
  Index nodes_ = 0;
  Index initializers_ = 0;
};

onnx::ModelProto parse(const Path& path) {
  std::error_code error;
  if (!is_regular_file(path, error))
    throw BadInput("{}", error ? error.message() : "it is not a file");
  const File file = open_as_input(path);
  if (file.size() > kMaxFileBytes)
    throw BadInput("it is larger than 2 GiB. Export it with its weights as external data");
  onnx::ModelProto model;
  if (!model.ParseFromFileDescriptor(file.descriptor()) || !model.has_graph())
    throw BadInput("it is not an ONNX model, or it is cut short, or it is nested too deeply");
  for (const onnx::OperatorSetIdProto& opset : model.opset_import()) {
    if (is_among(opset.domain(), {"", "ai.onnx"}) && opset.version() < kFirstOpset)
      throw BadInput("it has opset {}, and trainerd needs {} or later", opset.version(),
                     kFirstOpset);
  }
  return model;
}

Dims dims_of_input(const onnx::GraphProto& proto, const OnnxGraph& graph) {
  if (graph.inputs.size() != 1) {
    throw BadInput("it has {}, but may take only the images. Export it with its parameters",
                   count_of(std::ssize(graph.inputs), "input"));
  }
  Dims dims;
  for (const onnx::ValueInfoProto& input : proto.input()) {
    if (input.name() != graph.inputs[0]) continue;
    if (!is_float_type(input.type().tensor_type().elem_type()))
      throw BadInput("its input '{}' is not a floating-point tensor", printable(input.name()));
    for (const auto& dim : input.type().tensor_type().shape().dim())
      dims.push_back(std::max<Index>(dim.dim_value(), 0));
  }
  return dims;
}

}  // namespace

Index size_of(const Dims& dims) {
  if (dims.size() > kMaxRank)
    throw BadInput("a tensor may have {} axes, not {}", kMaxRank, dims.size());
  Index bound = 1;  // It counts an empty axis as 1, so that no partial product can overflow.
  for (const Index dim : dims) {
    if (dim < 0 || dim > kMaxValues / bound)
      throw BadInput("the shape {} is negative, or has more than 2^36 values", text_of(dims));
    bound *= std::max<Index>(dim, 1);
  }
  return std::ranges::count(dims, 0) > 0 ? 0 : bound;
}

std::string text_of(const Dims& dims) {
  const auto shown = std::min(std::ssize(dims), Index{2 * kMaxRank});
  return "[" + join(Dims(dims.begin(), dims.begin() + shown), ", ") +
         (shown < std::ssize(dims) ? ", ...]" : "]");
}

Index to_index(double number) {
  constexpr double kLimit = 0x1p60;
  return std::isnan(number) ? 0 : static_cast<Index>(std::clamp(number, -kLimit, kLimit));
}

bool is_float_type(Index type) { return *float_type_name(type) != 0; }
bool is_boolean_type(Index type) { return type == Proto::BOOL; }

SharedTensor OnnxTensor::of(Dims dims, const std::vector<float>& values) {
  return std::make_shared<OnnxTensor>(OnnxTensor{std::move(dims), Proto::FLOAT, packed(values, 4)});
}

bool OnnxTensor::is_float() const { return is_float_type(type); }

std::vector<float> OnnxTensor::floats() const {
  const std::string data = all_bytes(*this);
  std::vector<float> values(size_of(dims));
  to_floats(float_type_name(type), std::as_bytes(std::span(data)), values);
  return values;
}

std::vector<double> OnnxTensor::numbers() const {
  if (is_float()) {
    const std::vector<float> values = floats();
    return {values.begin(), values.end()};
  }
  const std::string data = all_bytes(*this);
  return type == Proto::INT64   ? elements_in<std::int64_t>(data)
         : type == Proto::INT32 ? elements_in<std::int32_t>(data)
         : type == Proto::INT8  ? elements_in<std::int8_t>(data)
                                : elements_in<std::uint8_t>(data);
}

std::string OnnxNode::label() const {
  if (!name.empty()) return fmt::format("node '{}' ({})", printable(name), printable(op));
  return fmt::format("the node that gives '{}' ({})",
                     printable(outputs.empty() ? "" : outputs.front()), printable(op));
}

double OnnxNode::real(std::string_view attribute, double otherwise) const {
  const auto found = attributes.find(attribute);
  if (found == attributes.end()) return otherwise;
  if (found->second.numbers.size() != 1) throw BadInput("its `{}` must be one number", attribute);
  return found->second.numbers[0];
}

Index OnnxNode::integer(std::string_view attribute, Index otherwise) const {
  return to_index(real(attribute, static_cast<double>(otherwise)));
}

Dims OnnxNode::integers(std::string_view attribute, const Dims& otherwise) const {
  const auto found = attributes.find(attribute);
  if (found == attributes.end()) return otherwise;
  Dims numbers(found->second.numbers.size());
  std::ranges::transform(found->second.numbers, numbers.begin(), to_index);
  return numbers;
}

std::string OnnxNode::text(std::string_view attribute, const char* otherwise) const {
  const auto found = attributes.find(attribute);
  return found == attributes.end() ? otherwise : found->second.text;
}

const OnnxGraph& OnnxNode::graph(std::string_view attribute) const {
  const auto found = attributes.find(attribute);
  if (found == attributes.end() || !found->second.graph)
    throw BadInput("its `{}` must be a graph", attribute);
  return *found->second.graph;
}

OnnxFile OnnxFile::read(const Path& path) {
  constexpr int kMetadataField = 16;
  onnx::ModelProto model = parse(path);
  onnx::GraphProto& proto = *model.mutable_graph();
  OnnxFile file;
  file.graph = Converter(path).graph_of(proto, 0);
  file.input_dims = dims_of_input(proto, file.graph);
  file.is_from_pytorch = model.producer_name() == "pytorch";
  file.signature =
      metadata_in(proto, kMetadataField)["pkg.torch.export.ExportedProgram.graph_signature"];
  if (file.graph.outputs.empty()) throw BadInput("it has no output");
  return file;
}

}  // namespace trainerd::importer
