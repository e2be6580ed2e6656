// This reads an ONNX file into plain structs, so that the rest of the importer needs no Protobuf.
// Everything here throws BadInput, and leaves it to the caller to name the file.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/file.h"

namespace trainerd::importer {

using Dims = std::vector<Index>;

// Returns the product of `dims`, and refuses those that no tensor of ours can have.
Index size_of(const Dims& dims);
// The text looks like "[2, 3]".
std::string text_of(const Dims& dims);

struct OnnxTensor {
  Dims dims;
  int type = 0;       // It is a TensorProto::DataType.
  std::string bytes;  // They are little-endian, and empty if the data is external.
  Path external{};
  Index external_offset = 0;

  static std::shared_ptr<const OnnxTensor> of(Dims dims, const std::vector<float>& values);

  bool is_float() const;
  std::vector<float> floats() const;
  std::vector<double> numbers() const;  // This one serves integers and booleans too.
};
using SharedTensor = std::shared_ptr<const OnnxTensor>;

bool is_float_type(Index type);
bool is_boolean_type(Index type);

struct OnnxGraph;

struct OnnxAttribute {
  std::vector<double> numbers;
  std::string text;
  SharedTensor tensor;
  std::shared_ptr<const OnnxGraph> graph;
};

struct OnnxNode {
  std::string op;  // An op from outside ONNX's own domain has that domain as a prefix.
  std::string name;
  std::vector<std::string> inputs;  // An optional input that is left out has an empty name.
  std::vector<std::string> outputs;
  std::map<std::string, OnnxAttribute, std::less<>> attributes;
  // PyTorch's dynamo exporter records the call that the node came from, and the modules around it.
  std::string fx_call;
  std::string module_scopes;

  // The text looks like "node 'fc1' (Gemm)".
  std::string label() const;

  bool has(std::string_view attribute) const { return attributes.contains(attribute); }
  double real(std::string_view attribute, double otherwise) const;
  Index integer(std::string_view attribute, Index otherwise) const;
  Dims integers(std::string_view attribute, const Dims& otherwise = {}) const;
  std::string text(std::string_view attribute, const char* otherwise) const;
  const OnnxGraph& graph(std::string_view attribute) const;
};

struct OnnxGraph {
  std::vector<OnnxNode> nodes;
  std::map<std::string, SharedTensor> initializers;
  std::vector<std::string> inputs;  // Those that have an initializer are left out.
  std::vector<std::string> outputs;
};

struct OnnxFile {
  OnnxGraph graph;
  Dims input_dims;  // A size that the file leaves open is 0.
  bool is_from_pytorch = false;
  std::string signature;  // The dynamo exporter lists the module's parameters and buffers here.

  // External data must lie in the file's own folder or below it. It is checked, but not yet read.
  static OnnxFile read(const Path& path);
};

// Converts with saturation, since files use the largest int64 for "to the end".
Index to_index(double number);

}  // namespace trainerd::importer
