#include "models/onnx.h"

#include <array>
#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/version.h"
#include "models/onnx.pb.h"

namespace trainerd {
namespace {

// Old enough for the runtimes on phones and clusters.
constexpr int kIrVersion = 7;
constexpr int kOperatorSet = 13;
constexpr Index kMostBytes = (Index{2} << 30) - (Index{64} << 20);

using Attribute = onnx::Node::Attribute;
using Names = std::vector<std::string>;

Attribute& attribute(onnx::Node& node, const char* name, Attribute::Type type) {
  Attribute& added = *node.add_attribute();
  added.set_name(name);
  added.set_type(type);
  return added;
}

void set_integer(onnx::Node& node, const char* name, Index value) {
  attribute(node, name, Attribute::INTEGER).set_integer(value);
}

void set_integers(onnx::Node& node, const char* name, std::initializer_list<Index> values) {
  attribute(node, name, Attribute::INTEGERS).mutable_integers()->Add(values.begin(), values.end());
}

void set_window(onnx::Node& node, const Window& w) {
  set_integers(node, "kernel_shape", {w.rows.size, w.columns.size});
  set_integers(node, "strides", {w.rows.stride, w.columns.stride});
  set_integers(node, "pads",
               {w.rows.pad_before, w.columns.pad_before, w.rows.pad_after, w.columns.pad_after});
}

void describe(onnx::Port& port, const char* name, onnx::Element element,
              std::initializer_list<Index> sizes) {
  port.set_name(name);
  onnx::Port::TensorType& type = *port.mutable_type()->mutable_tensor();
  type.set_element(element);
  type.mutable_shape()->add_dim()->set_symbol("batch");
  for (const Index size : sizes) type.mutable_shape()->add_dim()->set_size(size);
}

class GraphWriter {
 public:
  GraphWriter(const Model& model, onnx::Graph& graph)
      : model_(model), graph_(graph), names_(model.shapes.size()), is_flat_(model.shapes.size()) {}

  void write(std::span<const float> state, PixelScaling scaling) {
    for (const Tensor& tensor : model_.tensors)
      constant(tensor.name, tensor.dims, part(state, tensor.range()));
    take_images(scaling);
    for (const Node& node : model_.nodes) {
      std::visit([&](const auto& op) { convert(op, node); }, node.op);
      names_[node.output] = last();
      if (std::holds_alternative<Dense>(node.op)) is_flat_[node.output] = true;
    }
  }

 private:
  const std::string& last() const { return graph_.node().rbegin()->output(0); }

  onnx::Node& add(const char* type, const Names& inputs, const char* output = nullptr) {
    onnx::Node& node = *graph_.add_node();
    node.set_op_type(type);
    for (const std::string& input : inputs) node.add_input(input);
    node.add_output(output != nullptr ? output : fmt::format("/{}_{}", type, graph_.node_size()));
    return node;
  }

  std::string constant(std::string name, const std::vector<Index>& dims,
                       std::span<const float> values) {
    if (name.empty()) name = fmt::format("/constant_{}", graph_.initializer_size());
    onnx::Tensor& tensor = *graph_.add_initializer();
    tensor.set_name(name);
    tensor.set_data_type(onnx::FLOAT);
    tensor.mutable_dims()->Add(dims.begin(), dims.end());
    tensor.set_raw_data(values.data(), values.size_bytes());
    return name;
  }
  std::string scalar(float value) { return constant("", {}, {&value, 1}); }

  // A dense layer's output has two axes, and everything else four.
  std::string with_four_axes(Value value) {
    if (!is_flat_[value]) return names_[value];
    const std::string name = fmt::format("/axes_{}", graph_.initializer_size());
    onnx::Tensor& axes = *graph_.add_initializer();
    constexpr std::array<Index, 2> kAxes{2, 3};
    axes.set_name(name);
    axes.set_data_type(onnx::INT64);
    axes.add_dims(kAxes.size());
    axes.set_raw_data(kAxes.data(), sizeof kAxes);
    return add("Unsqueeze", {names_[value], name}).output(0);
  }

  Names operands_of(const Node& node, bool needs_four_axes) {
    const bool stays_flat =
        !needs_four_axes &&
        std::ranges::all_of(node.inputs, [&](Value v) -> bool { return is_flat_[v]; });
    is_flat_[node.output] = stays_flat;
    Names names;
    for (const Value input : node.inputs)
      names.push_back(stays_flat ? names_[input] : with_four_axes(input));
    for (const auto& tensor : {node.weight, node.bias, node.running_mean, node.running_variance}) {
      if (tensor) names.push_back(model_.tensors[*tensor].name);
    }
    return names;
  }

  void take_images(PixelScaling scaling) {
    const Shape input = model_.input();
    describe(*graph_.add_input(), "images", onnx::UINT8, {input.h, input.w, input.c});
    std::vector<float> scales;
    std::vector<float> offsets;
    for (Index c = 0; c < input.c; ++c) {
      scales.push_back(scaling.of(c).scale);
      offsets.push_back(scaling.of(c).offset);
    }
    set_integer(add("Cast", {"images"}), "to", onnx::FLOAT);
    add("Mul", {last(), constant("", {input.c}, scales)});
    add("Add", {last(), constant("", {input.c}, offsets)});
    set_integers(add("Transpose", {last()}), "perm", {0, 3, 1, 2});
    names_[kImages] = last();
  }

  void convert(const Conv& op, const Node& node) {
    onnx::Node& conv = add("Conv", operands_of(node, true));
    set_window(conv, op.window);
    set_integer(conv, "group", op.groups);
  }
  void convert(const Dense& /*op*/, const Node& node) {
    Names operands = operands_of(node, false);
    if (!is_flat_[node.inputs[0]]) operands[0] = add("Flatten", {operands[0]}).output(0);
    set_integer(add("Gemm", operands), "transB", 1);
  }
  void convert(const BatchNorm& op, const Node& node) {
    attribute(add("BatchNormalization", operands_of(node, false)), "epsilon", Attribute::REAL)
        .set_real(op.epsilon);
  }
  // Runtimes disagree on what rounding up does at the edge, so it is spelled out as padding.
  void convert(const Pool& op, const Node& node) {
    const auto reaching = [](Slide slide, Index inputs, Index outputs) {
      slide.pad_after = std::max<Index>(slide.start(outputs - 1) + slide.size - inputs, 0);
      return slide;
    };
    const Shape input = model_.shapes[node.inputs[0]];
    const Shape output = model_.shapes[node.output];
    set_window(add(op.kind == Pool::Kind::max ? "MaxPool" : "AveragePool", operands_of(node, true)),
               {reaching(op.window.rows, input.h, output.h),
                reaching(op.window.columns, input.w, output.w)});
  }
  void convert(const Dropout& op, const Node& node) {
    const std::string input = operands_of(node, false)[0];
    op.inverted ? add("Identity", {input}) : add("Mul", {input, scalar(1 - op.rate)});
  }
  void convert(const Relu& op, const Node& node) {
    const std::string input = operands_of(node, false)[0];
    op.is_capped() ? add("Clip", {input, scalar(0), scalar(op.ceiling)}) : add("Relu", {input});
  }
  void convert(const Add& /*op*/, const Node& node) { add("Add", operands_of(node, false)); }
  void convert(const Concat& /*op*/, const Node& node) {
    set_integer(add("Concat", operands_of(node, false)), "axis", 1);
  }
  void convert(const SoftmaxCrossEntropy& /*op*/, const Node& node) {
    add("Identity", operands_of(node, false), "logits");
    add("Softmax", {"logits"}, "scores");
    for (const char* name : {"scores", "logits"})
      describe(*graph_.add_output(), name, onnx::FLOAT, {model_.classes()});
  }

  const Model& model_;
  onnx::Graph& graph_;
  Names names_;
  std::vector<bool> is_flat_;
};

}  // namespace

std::string as_onnx(const Model& model, std::span<const float> state, PixelScaling scaling,
                    const Metadata& metadata) {
  if (model.size * kFloatBytes > kMostBytes) {
    throw BadInput("{} has {} of weights, and an ONNX file holds under 2 GiB", model.name,
                   format_bytes(model.size * kFloatBytes));
  }
  onnx::File file;
  file.set_ir_version(kIrVersion);
  file.set_producer_name("trainerd");
  file.set_producer_version(kVersion);
  file.add_opset_import()->set_version(kOperatorSet);
  for (const auto& [key, value] : metadata) {
    onnx::File::Property& property = *file.add_metadata_props();
    property.set_key(key);
    property.set_value(value);
  }
  file.mutable_graph()->set_name(model.name);
  GraphWriter(model, *file.mutable_graph()).write(state, scaling);
  return file.SerializeAsString();
}

}  // namespace trainerd
