#include "models/io/onnx.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <map>
#include <numbers>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/version.h"
#include "kernels/bicubic.h"

namespace trainerd::inline models {
namespace {

// These versions are old enough for the runtimes on phones and clusters. They have no layer norm,
// GELU or attention, so those are spelled out in the patterns that runtimes know and fuse.
constexpr int kIrVersion = 7;
constexpr int kOperatorSet = 13;
constexpr Index kMaxBytes = (Index{2} << 30) - (Index{64} << 20);
constexpr Index kSameBatch = 0;  // In a Reshape, 0 keeps the input's size along that axis.

using Names = std::vector<std::string>;
using Sizes = std::vector<Index>;

struct Attribute {
  const char* name;
  std::variant<Index, float, Sizes> value;
};
using Attributes = std::vector<Attribute>;

// This appends nodes and constants to a graph. Each function returns the name of what it added.
class GraphBuilder {
 public:
  explicit GraphBuilder(onnx::GraphProto& graph) : graph_(graph) {}

  std::string add(const char* type, const Names& inputs, const Attributes& attributes = {},
                  const char* output = nullptr) {
    onnx::NodeProto& node = *graph_.add_node();
    node.set_op_type(type);
    for (const std::string& input : inputs) node.add_input(input);
    node.add_output(output != nullptr ? output : fmt::format("/{}_{}", type, graph_.node_size()));
    for (const Attribute& attribute : attributes) set(*node.add_attribute(), attribute);
    return node.output(0);
  }

  template <class T = float>
  std::string constant(std::string name, const Sizes& dims,
                       std::span<const std::type_identity_t<T>> values) {
    constant_bytes_ += static_cast<Index>(values.size_bytes());
    if (constant_bytes_ > kMaxBytes) {
      throw BadInput("{} has over {} of weights and constants, and an ONNX file holds under 2 GiB",
                     graph_.name(), format_bytes(kMaxBytes));
    }
    if (name.empty()) name = fmt::format("/constant_{}", graph_.initializer_size());
    onnx::TensorProto& tensor = *graph_.add_initializer();
    tensor.set_name(name);
    tensor.set_data_type(std::is_same_v<T, float> ? onnx::TensorProto::FLOAT
                                                  : onnx::TensorProto::INT64);
    tensor.mutable_dims()->Add(dims.begin(), dims.end());
    tensor.set_raw_data(values.data(), values.size_bytes());
    return name;
  }
  std::string scalar(float value) { return constant("", {}, {&value, 1}); }
  std::string integers(const Sizes& values, std::string name = "") {
    return constant<Index>(std::move(name), {std::ssize(values)}, values);
  }

  std::string reshape(const std::string& input, Sizes sample) {
    sample.insert(sample.begin(), kSameBatch);
    return add("Reshape", {input, integers(sample)});
  }
  std::string unsqueeze(const std::string& input, const Sizes& axes) {
    const std::string name = fmt::format("/axes_{}", graph_.initializer_size());
    return add("Unsqueeze", {input, integers(axes, name)});
  }
  std::string transpose(const std::string& input, const Sizes& order) {
    return add("Transpose", {input}, {{"perm", order}});
  }
  std::string slice(const std::string& input, Index axis, Range range, Index step = 1) {
    return add("Slice", {input, integers({range.begin}), integers({range.end}), integers({axis}),
                         integers({step})});
  }

  void declare_input(const char* name, const Sizes& sample) {
    declare(*graph_.add_input(), name, onnx::TensorProto::UINT8, sample);
  }
  void declare_output(const char* name, const Sizes& sample) {
    declare(*graph_.add_output(), name, onnx::TensorProto::FLOAT, sample);
  }

 private:
  static void set(onnx::AttributeProto& added, const Attribute& given) {
    added.set_name(given.name);
    if (const auto* integer = std::get_if<Index>(&given.value)) {
      added.set_type(onnx::AttributeProto::INT);
      added.set_i(*integer);
    } else if (const auto* real = std::get_if<float>(&given.value)) {
      added.set_type(onnx::AttributeProto::FLOAT);
      added.set_f(*real);
    } else {
      added.set_type(onnx::AttributeProto::INTS);
      for (const Index value : std::get<Sizes>(given.value)) added.add_ints(value);
    }
  }

  static void declare(onnx::ValueInfoProto& port, const char* name, int element,
                      const Sizes& sample) {
    port.set_name(name);
    onnx::TypeProto::Tensor& type = *port.mutable_type()->mutable_tensor_type();
    type.set_elem_type(element);
    type.mutable_shape()->add_dim()->set_dim_param("batch");
    for (const Index size : sample) type.mutable_shape()->add_dim()->set_dim_value(size);
  }

  onnx::GraphProto& graph_;
  Index constant_bytes_ = 0;
};

// A value has the axes that PyTorch would give it, and is converted only for an op that needs
// others. So a transformer's blocks have no transposes but those of attention.
enum class Layout {
  image,   // The axes are [batch, channels, rows, columns].
  tokens,  // The axes are [batch, pixels, channels].
  vector,  // The axes are [batch, values].
};

struct Tensor {
  std::string name;
  Layout layout = Layout::image;
};

Attributes attributes_of(const Window& w) {
  Attributes attributes{{"kernel_shape", Sizes{w.rows.size, w.columns.size}},
                        {"strides", Sizes{w.rows.stride, w.columns.stride}},
                        {"pads", Sizes{w.rows.pad_before, w.columns.pad_before, w.rows.pad_after,
                                       w.columns.pad_after}}};
  if (w.is_dilated())
    attributes.push_back({"dilations", Sizes{w.rows.dilation, w.columns.dilation}});
  return attributes;
}

Index axis_in(Layout layout, SampleAxis axis) {
  if (layout == Layout::tokens) return axis == SampleAxis::channels ? 2 : 1;
  return 1 + static_cast<Index>(axis);
}

// This translates a model's nodes. Each op has one `convert`, so a new op without one does not
// compile.
class ModelWriter {
 public:
  ModelWriter(const Model& model, const OnnxOptions& options, onnx::GraphProto& graph)
      : model_(model), options_(options), graph_(graph), values_(model.shapes.size()) {}

  void write(std::span<const float> state) {
    for (const Node& node : model_.nodes) write_parameters(node, state);
    values_[kImages] = {{take_images(options_.scaling)}, true};
    for (const Node& node : model_.nodes) {
      values_[node.output] = {
          std::visit([&](const auto& op) { return convert(op, node); }, node.op),
          std::ranges::any_of(node.inputs, [&](Value v) { return values_[v].has_batch; })};
    }
    if (!options_.gives_features) return;
    graph_.add("Identity", {as(Layout::vector, model_.features())}, {}, "features");
    graph_.declare_output("features", {model_.feature_count()});
  }

 private:
  struct WrittenValue {
    Tensor tensor;
    // A value that does not depend on the images has one sample, so runtimes compute it only once.
    bool has_batch = false;
    std::map<Layout, std::string> conversions{};
  };

  Shape input_shape(const Node& node) const { return model_.shapes[node.inputs[0]]; }
  Shape output_shape(const Node& node) const { return model_.shapes[node.output]; }
  const Tensor& first_input(const Node& node) const { return values_[node.inputs[0]].tensor; }

  // The graph's input and outputs keep their names, even if a model file gives one to a tensor.
  std::string parameter(const Node& node, std::size_t which) const {
    const std::string& name = model_.tensors[node.parameters[which]].name;
    return is_among(name, {"images", "logits", "scores", "values", "features"}) ? "/" + name : name;
  }

  // The state dict may have other dims than the op's, so they come from the op.
  void write_parameters(const Node& node, std::span<const float> state) {
    const OpInfo info = model_.info(node);
    for (std::size_t which = 0; which < node.parameters.size(); ++which) {
      graph_.constant(parameter(node, which), info.parameters[which].dims,
                      part(state, model_.tensors[node.parameters[which]].range()));
    }
  }

  std::string take_images(PixelScaling scaling) {
    const Shape input = model_.input();
    graph_.declare_input("images", {input.h, input.w, input.c});
    std::vector<float> scales;
    std::vector<float> offsets;
    for (Index c = 0; c < input.c; ++c) {
      scales.push_back(scaling.of(c).scale);
      offsets.push_back(scaling.of(c).offset);
    }
    std::string x = graph_.add("Cast", {"images"}, {{"to", Index{onnx::TensorProto::FLOAT}}});
    x = graph_.add("Mul", {x, graph_.constant("", {input.c}, scales)});
    x = graph_.add("Add", {x, graph_.constant("", {input.c}, offsets)});
    return graph_.transpose(x, {0, 3, 1, 2});
  }

  std::string as(Layout layout, Value value) {
    WrittenValue& written = values_[value];
    if (written.tensor.layout == layout) return written.tensor.name;
    std::string& name = written.conversions[layout];
    if (name.empty()) name = converted_to(layout, value);
    return name;
  }

  std::string converted_to(Layout layout, Value value) {
    const Tensor& from = values_[value].tensor;
    const Shape shape = model_.shapes[value];
    const bool has_one_pixel = shape.pixels() == 1;
    switch (layout) {
      case Layout::image:
        if (from.layout == Layout::vector) return graph_.unsqueeze(from.name, {2, 3});
        return graph_.reshape(graph_.transpose(from.name, {0, 2, 1}), {shape.c, shape.h, shape.w});
      case Layout::tokens:
        if (has_one_pixel) return graph_.reshape(from.name, {1, shape.c});
        return graph_.transpose(graph_.reshape(from.name, {shape.c, shape.pixels()}), {0, 2, 1});
      case Layout::vector:
        return graph_.add("Flatten", {has_one_pixel ? from.name : as(Layout::image, value)});
    }
    throw std::logic_error("a value has no layout");
  }

  // This lists a node's inputs, in one layout, and then its parameters.
  Names operands(const Node& node, Layout layout) {
    Names names;
    names.reserve(node.inputs.size() + node.parameters.size());
    for (const Value input : node.inputs) names.push_back(as(layout, input));
    for (std::size_t which = 0; which < node.parameters.size(); ++which)
      names.push_back(parameter(node, which));
    return names;
  }

  // An op that takes any layout keeps that of its first input that is not a vector.
  Layout shared_layout(const Node& node) const {
    for (const Value input : node.inputs) {
      if (values_[input].tensor.layout != Layout::vector) return values_[input].tensor.layout;
    }
    return Layout::vector;
  }

  Tensor in_layout(Layout layout, const char* type, const Node& node,
                   const Attributes& attributes = {}) {
    return {graph_.add(type, operands(node, layout), attributes), layout};
  }

  Tensor convert(const Conv& op, const Node& node) {
    Attributes attributes = attributes_of(op.window);
    attributes.push_back({"group", op.groups});
    return in_layout(Layout::image, "Conv", node, attributes);
  }

  Tensor convert(const Dense& /*op*/, const Node& node) {
    return in_layout(Layout::vector, "Gemm", node, {{"transB", Index{1}}});
  }

  Tensor convert(const TokenDense& op, const Node& node) {
    const Names in = operands(node, Layout::tokens);
    const std::string product = graph_.add("MatMul", {in[0], graph_.transpose(in[1], {1, 0})});
    return {op.bias ? graph_.add("Add", {product, in[2]}) : product, Layout::tokens};
  }

  Tensor convert(const BatchNorm& op, const Node& node) {
    const Layout layout = shared_layout(node) == Layout::vector ? Layout::vector : Layout::image;
    return in_layout(layout, "BatchNormalization", node, {{"epsilon", op.epsilon}});
  }

  Tensor convert(const LayerNorm& op, const Node& node) {
    const Layout layout = input_shape(node).pixels() == 1 ? Layout::vector : Layout::tokens;
    const Names in = operands(node, layout);
    const auto mean = [&](const std::string& x) {
      return graph_.add("ReduceMean", {x}, {{"axes", Sizes{-1}}});
    };
    const std::string centred = graph_.add("Sub", {in[0], mean(in[0])});
    const std::string variance = mean(graph_.add("Pow", {centred, graph_.scalar(2)}));
    const std::string deviation =
        graph_.add("Sqrt", {graph_.add("Add", {variance, graph_.scalar(op.epsilon)})});
    const std::string normal = graph_.add("Div", {centred, deviation});
    return {graph_.add("Add", {graph_.add("Mul", {normal, in[1]}), in[2]}), layout};
  }

  Tensor convert(const Attention& op, const Node& node) {
    const Shape output = output_shape(node);
    std::vector<Shape> shapes;
    shapes.reserve(node.inputs.size());
    for (const Value input : node.inputs) shapes.push_back(model_.shapes[input]);
    const auto by_head = [&](std::size_t which, const Sizes& order) {
      const auto [input, first] = Attention::part(shapes, which);
      std::string x = as(Layout::tokens, node.inputs[input]);
      if (shapes[input].c != output.c) x = graph_.slice(x, 2, {first, first + output.c});
      x = graph_.reshape(x, {shapes[input].pixels(), op.heads, output.c / op.heads});
      return graph_.transpose(x, order);
    };
    std::string x = graph_.add("MatMul", {by_head(0, {0, 2, 1, 3}), by_head(1, {0, 2, 3, 1})});
    x = graph_.add("Softmax", {graph_.add("Mul", {x, graph_.scalar(op.scale_for(output))})});
    x = graph_.transpose(graph_.add("MatMul", {x, by_head(2, {0, 2, 1, 3})}), {0, 2, 1, 3});
    return {graph_.reshape(x, {output.pixels(), output.c}), Layout::tokens};
  }

  // Runtimes disagree on what ceil_mode does at the edge, so it is spelled out as padding.
  Tensor convert(const Pool& op, const Node& node) {
    const auto reaching = [](WindowAxis axis, Index inputs, Index outputs) {
      axis.pad_after = std::max<Index>(axis.start(outputs - 1) + axis.size - inputs, 0);
      return axis;
    };
    const Shape input = input_shape(node);
    const Shape output = output_shape(node);
    return in_layout(Layout::image, op.kind == Pool::Kind::max ? "MaxPool" : "AveragePool", node,
                     attributes_of({reaching(op.window.rows, input.h, output.h),
                                    reaching(op.window.columns, input.w, output.w)}));
  }

  Tensor convert(const Mean& /*op*/, const Node& node) {
    if (first_input(node).layout != Layout::tokens)
      return in_layout(Layout::image, "GlobalAveragePool", node);
    return in_layout(Layout::tokens, "ReduceMean", node, {{"axes", Sizes{1}}});
  }

  // This operator set's Resize cannot antialias, so each axis is a product with its weights.
  Tensor convert(const Resize& op, const Node& node) {
    const auto weights_of = [&](Index inputs, Index outputs) {
      const BicubicAxis axis{inputs, outputs, op.antialias};
      std::vector<float> weights(outputs * inputs);
      for (Index output = 0; output < outputs; ++output) {
        const Range taps = axis.taps(output);
        for (Index input = taps.begin; input < taps.end; ++input)
          weights[output * inputs + input] = axis.weight(output, input);
      }
      return graph_.constant("", {outputs, inputs}, weights);
    };
    const Shape input = input_shape(node);
    const std::string x = as(Layout::image, node.inputs[0]);
    const std::string rows = graph_.add("MatMul", {weights_of(input.h, op.rows), x});
    return {
        graph_.add("MatMul", {rows, graph_.transpose(weights_of(input.w, op.columns), {1, 0})})};
  }

  Tensor convert(const Dropout& op, const Node& node) {
    const auto& [x, layout] = first_input(node);
    if (op.inverted) return {graph_.add("Identity", {x}), layout};
    return {graph_.add("Mul", {x, graph_.scalar(1 - op.rate)}), layout};
  }

  Tensor convert(const DropPath& /*op*/, const Node& node) const { return first_input(node); }

  Tensor convert(const Relu& op, const Node& node) {
    const auto& [x, layout] = first_input(node);
    if (!op.is_capped()) return {graph_.add("Relu", {x}), layout};
    return {graph_.add("Clip", {x, graph_.scalar(0), graph_.scalar(op.ceiling)}), layout};
  }

  std::string activated(Activation::Kind kind, const std::string& x) {
    using Kind = Activation::Kind;
    switch (kind) {
      case Kind::gelu: {
        std::string y = graph_.add("Div", {x, graph_.scalar(std::numbers::sqrt2_v<float>)});
        y = graph_.add("Add", {graph_.add("Erf", {y}), graph_.scalar(1)});
        return graph_.add("Mul", {graph_.add("Mul", {x, y}), graph_.scalar(0.5F)});
      }
      case Kind::silu:
        return graph_.add("Mul", {x, activated(Kind::sigmoid, x)});
      case Kind::sigmoid:
        return graph_.add("Sigmoid", {x});
      case Kind::hard_sigmoid:
        return graph_.add("HardSigmoid", {x}, {{"alpha", 1.0F / 6}, {"beta", 0.5F}});
      case Kind::hard_swish:
        return graph_.add("Mul", {x, activated(Kind::hard_sigmoid, x)});
    }
    throw std::logic_error("an activation has no kind");
  }

  Tensor convert(const Activation& op, const Node& node) {
    return {activated(op.kind, first_input(node).name), first_input(node).layout};
  }

  Tensor convert(const Scale& op, const Node& node) {
    const auto& [x, layout] = first_input(node);
    const std::string product = graph_.add("Mul", {x, graph_.scalar(op.factor)});
    return {graph_.add("Add", {product, graph_.scalar(op.offset)}), layout};
  }

  Tensor convert(const Add& /*op*/, const Node& node) {
    return in_layout(shared_layout(node), "Add", node);
  }

  Tensor convert(const Multiply& /*op*/, const Node& node) {
    return in_layout(shared_layout(node), "Mul", node);
  }

  Tensor convert(const Concat& op, const Node& node) {
    Layout layout = shared_layout(node);
    if (layout == Layout::vector && op.axis != SampleAxis::channels) layout = Layout::tokens;
    Names parts = operands(node, layout);
    // Concat does not broadcast, so a class token needs a copy for each sample.
    const auto has_batch = [&](Value input) { return values_[input].has_batch; };
    const bool needs_batch = std::ranges::any_of(node.inputs, has_batch);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (needs_batch && !has_batch(node.inputs[i]))
        parts[i] = repeated_for_batch(parts[i], layout);
    }
    return {graph_.add("Concat", parts, {{"axis", axis_in(layout, op.axis)}}), layout};
  }

  std::string repeated_for_batch(const std::string& x, Layout layout) {
    const Index sample_axes = layout == Layout::image ? 3 : layout == Layout::tokens ? 2 : 1;
    const std::string batch = graph_.slice(graph_.add("Shape", {"images"}), 0, {0, 1});
    const std::string shape =
        graph_.add("Concat", {batch, graph_.integers(Sizes(sample_axes, 1))}, {{"axis", Index{0}}});
    return graph_.add("Expand", {x, shape});
  }

  Tensor convert(const Learned& op, const Node& node) {
    const Shape shape = op.shape;
    const auto with_dims = [&](const Sizes& dims) {
      return graph_.add("Reshape", {parameter(node, 0), graph_.integers(dims)});
    };
    if (shape.pixels() == 1) return {with_dims({1, shape.c}), Layout::vector};
    if (op.channels_last) return {with_dims({1, shape.pixels(), shape.c}), Layout::tokens};
    return {with_dims({1, shape.c, shape.h, shape.w})};
  }

  Tensor convert(const Reshape& op, const Node& node) {
    const Shape to = op.shape;
    // Tokens do not know their rows and columns, so only the channels have to stay.
    if (to.c == input_shape(node).c && (to.w == 1 || first_input(node).layout == Layout::tokens))
      return {as(Layout::tokens, node.inputs[0]), Layout::tokens};
    return {graph_.reshape(as(Layout::image, node.inputs[0]), {to.c, to.h, to.w})};
  }

  Tensor convert(const Transpose& op, const Node& node) {
    Sizes order{0};
    for (const Index axis : op.order) order.push_back(axis + 1);
    const std::string x = graph_.reshape(as(Layout::image, node.inputs[0]), op.dims);
    return {graph_.reshape(graph_.transpose(x, order), {op.shape.c, op.shape.h, op.shape.w})};
  }

  Tensor convert(const Slice& op, const Node& node) {
    const bool fits_tokens = op.axis == SampleAxis::channels ||
                             (op.axis == SampleAxis::rows && input_shape(node).w == 1);
    const Layout layout =
        first_input(node).layout == Layout::tokens && fits_tokens ? Layout::tokens : Layout::image;
    return {graph_.slice(as(layout, node.inputs[0]), axis_in(layout, op.axis), op.range, op.step),
            layout};
  }

  Tensor convert(const SoftmaxCrossEntropy& /*op*/, const Node& node) {
    graph_.add("Identity", operands(node, Layout::vector), {}, "logits");
    graph_.add("Softmax", {"logits"}, {}, "scores");
    for (const char* name : {"scores", "logits"}) graph_.declare_output(name, {model_.classes()});
    return {};
  }

  Tensor convert(const ElementwiseLoss& op, const Node& node) {
    graph_.add("Identity", operands(node, Layout::vector), {}, "logits");
    const auto constant = [&](const std::vector<double>& numbers) {
      return graph_.constant("", {model_.classes()},
                             std::vector<float>(numbers.begin(), numbers.end()));
    };
    const std::string result =
        op.kind == ElementwiseLoss::Kind::binary_cross_entropy
            ? graph_.add("Sigmoid", {"logits"}, {}, "scores")
            : graph_.add("Add",
                         {graph_.add("Mul", {"logits", constant(options_.task.deviations)}),
                          constant(options_.task.means)},
                         {}, "values");
    for (const char* name : {result.c_str(), "logits"})
      graph_.declare_output(name, {model_.classes()});
    return {};
  }

  const Model& model_;
  const OnnxOptions& options_;
  GraphBuilder graph_;
  std::vector<WrittenValue> values_;
};

}  // namespace

std::string as_onnx(const Model& model, std::span<const float> state, const OnnxOptions& options,
                    const Metadata& metadata) {
  if (model.size * kFloatBytes > kMaxBytes) {
    throw BadInput("{} has {} of weights, and an ONNX file holds under 2 GiB", model.name,
                   format_bytes(model.size * kFloatBytes));
  }
  onnx::ModelProto file;
  file.set_ir_version(kIrVersion);
  file.set_producer_name("trainerd");
  file.set_producer_version(kVersion);
  file.add_opset_import()->set_version(kOperatorSet);
  for (const auto& [key, value] : metadata) {
    onnx::StringStringEntryProto& property = *file.add_metadata_props();
    property.set_key(key);
    property.set_value(value);
  }
  file.mutable_graph()->set_name(model.name);
  ModelWriter(model, options, *file.mutable_graph()).write(state);
  return file.SerializeAsString();
}

}  // namespace trainerd::inline models
