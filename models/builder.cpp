#include "models/builder.h"

#include <cmath>

#include "base/error.h"

namespace trainerd {
namespace {

using Role = Tensor::Role;

Slide slide_for(Index length, Index size, const WindowShape& shape) {
  if (shape.padding == Padding::valid) return {size, shape.stride};
  if (shape.padding == Padding::symmetric) return {size, shape.stride, size / 2, size / 2};
  const Index reach = (ceil_div(length, shape.stride) - 1) * shape.stride + size;
  const Index padding = std::max<Index>(reach - length, 0);
  return {size, shape.stride, padding / 2, padding - padding / 2};
}

Init constant(double value) { return {Init::Kind::constant, value}; }

}  // namespace

ModelBuilder::ModelBuilder(std::string name, const ModelOptions& options, bool names_layers)
    : options_(options), names_layers_(names_layers) {
  model_.name = std::move(name);
  model_.shapes.push_back(options.input.with_samples(1));
}

Window ModelBuilder::window(Value input, const WindowShape& window) const {
  return {slide_for(shape(input).h, window.rows, window),
          slide_for(shape(input).w, window.columns, window)};
}

Node& ModelBuilder::add_node(const std::string& name, const Op& op, std::vector<Value> inputs) {
  std::vector<Shape> shapes;
  shapes.reserve(inputs.size());
  for (const Value input : inputs) shapes.push_back(shape(input));
  const Value output = std::ssize(model_.shapes);
  try {
    model_.shapes.push_back(output_shape(op, shapes));
  } catch (const BadInput& error) {
    if (!names_layers_) throw;
    throw BadInput("{}, layer {} ({}): {}", model_.name, output, name, error.what());
  }
  return model_.nodes.emplace_back(Node{name, op, std::move(inputs), output});
}

Index ModelBuilder::add_tensor(std::string name, std::vector<Index> dims, Role role, Init init) {
  model_.tensors.push_back({std::move(name), std::move(dims), role, init});
  return std::ssize(model_.tensors) - 1;
}

void ModelBuilder::add_weight_and_bias(Node& node, std::vector<Index> dims, bool bias,
                                       const WeightInit& init) {
  const Index outputs = dims[0];
  const Index fan_in = parameter_sizes(node.op, shape(node.inputs[0])).weight / outputs;
  const double deviation =
      init.deviation > 0 ? init.deviation : std::sqrt(init.gain / static_cast<double>(fan_in));
  node.weight =
      add_tensor(node.name + ".weight", std::move(dims), Role::weight, {init.kind, deviation});
  if (bias)
    node.bias = add_tensor(node.name + ".bias", {outputs}, Role::weight, constant(init.bias));
}

Value ModelBuilder::conv(const std::string& name, Value input, const Conv& op,
                         const WeightInit& init) {
  Node& node = add_node(name, op, {input});
  add_weight_and_bias(
      node, {op.filters, shape(input).c / op.groups, op.window.rows.size, op.window.columns.size},
      op.bias, init);
  return node.output;
}

Value ModelBuilder::dense(const std::string& name, Value input, Index units,
                          const WeightInit& init) {
  Node& node = add_node(name, Dense{units}, {input});
  add_weight_and_bias(node, {units, shape(input).sample_size()}, true, init);
  return node.output;
}

Value ModelBuilder::batch_norm(const std::string& name, Value input, const BatchNorm& op) {
  Node& node = add_node(name, op, {input});
  const auto per_channel = [&](const char* suffix, Role role, double value) {
    return add_tensor(name + suffix, {shape(input).c}, role, constant(value));
  };
  node.weight = per_channel(".weight", op.learn_scale ? Role::norm : Role::constant, 1);
  node.bias = per_channel(".bias", Role::norm, 0);
  node.running_mean = per_channel(".running_mean", Role::statistic, 0);
  node.running_variance = per_channel(".running_var", Role::statistic, 1);
  return node.output;
}

Value ModelBuilder::max_pool(Value input, const WindowShape& shape, bool round_up) {
  return add_node("max pool", Pool{Pool::Kind::max, window(input, shape), round_up}, {input})
      .output;
}

Value ModelBuilder::average_pool(Value input, const WindowShape& shape) {
  return add_node("average pool", Pool{Pool::Kind::average, window(input, shape)}, {input}).output;
}

Value ModelBuilder::global_average(Value input) {
  return average_pool(input, {shape(input).h, shape(input).w, 1, Padding::valid});
}

Value ModelBuilder::dropout(Value input, const Dropout& op) {
  if (!options_.with_dropout) return input;
  return add_node("dropout", Dropout{options_.dropout_rate.value_or(op.rate), op.inverted}, {input})
      .output;
}

Value ModelBuilder::relu(Value input, const Relu& op) {
  return add_node("relu", op, {input}).output;
}
Value ModelBuilder::add(Value a, Value b) { return add_node("add", Add{}, {a, b}).output; }

Value ModelBuilder::concat(std::vector<Value> inputs) {
  return add_node("concat", Concat{}, std::move(inputs)).output;
}

Model ModelBuilder::finish(Value logits) {
  add_node("loss", SoftmaxCrossEntropy{}, {logits});
  model_.lay_out();
  return std::move(model_);
}

}  // namespace trainerd
