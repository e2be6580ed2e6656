#include "models/graph/builder.h"

#include <cmath>

#include "base/error.h"

namespace trainerd::inline models {
namespace {

WindowAxis axis_for(Index length, Index size, const WindowShape& shape) {
  WindowAxis axis{.size = size, .stride = shape.stride, .dilation = shape.dilation};
  if (shape.padding == Padding::symmetric) axis.pad_before = axis.pad_after = axis.span() / 2;
  if (shape.padding != Padding::same) return axis;
  const Index reach = (ceil_div(length, shape.stride) - 1) * shape.stride + axis.span();
  const Index padding = std::max<Index>(reach - length, 0);
  axis.pad_before = padding / 2;
  axis.pad_after = padding - padding / 2;
  return axis;
}

Init init_of(const ParameterSpec& spec, const WeightInit& init) {
  using Start = ParameterSpec::Start;
  if (spec.start == Start::bias) return {Init::Kind::constant, init.bias};
  if (spec.start != Start::weight)
    return {Init::Kind::constant, spec.start == Start::one ? 1.0 : 0.0};
  const Index fan_in = spec.size() / spec.dims[0];
  return {init.kind,
          init.stddev > 0 ? init.stddev : std::sqrt(init.gain / static_cast<double>(fan_in))};
}

}  // namespace

ModelBuilder::ModelBuilder(std::string name, const ModelOptions& options, bool names_in_errors)
    : options_(options), names_in_errors_(names_in_errors) {
  model_.name = std::move(name);
  model_.shapes.push_back(options.input.with_samples(1));
}

Window ModelBuilder::window(Value input, const WindowShape& window) const {
  return {axis_for(shape(input).h, window.rows, window),
          axis_for(shape(input).w, window.columns, window)};
}

Value ModelBuilder::apply(const std::string& name, const Op& op, std::vector<Value> inputs,
                          const WeightInit& init) {
  Node node{name, op, std::move(inputs), std::ssize(model_.shapes)};
  const OpInfo info = [&] {
    try {
      return model_.info(node);
    } catch (const BadInput& error) {
      if (!names_in_errors_) throw;
      throw BadInput("{}, layer {}{}: {}", model_.name, node.output,
                     name.empty() ? "" : " (" + name + ")", error.what());
    }
  }();
  if (name.empty()) node.name = info.kind;
  for (const ParameterSpec& spec : info.parameters) {
    node.parameters.push_back(std::ssize(model_.tensors));
    model_.tensors.push_back({name + spec.suffix, spec.dims, spec.role, init_of(spec, init)});
  }
  model_.shapes.push_back(info.output.with_samples(1));
  return model_.nodes.emplace_back(std::move(node)).output;
}

Parameter& ModelBuilder::last_parameter(std::size_t which) {
  return model_.tensors[model_.nodes.back().parameters.at(which)];
}

Value ModelBuilder::conv(const std::string& name, Value input, const Conv& op,
                         const WeightInit& init) {
  return apply(name, op, {input}, init);
}

Value ModelBuilder::dense(const std::string& name, Value input, Index units,
                          const WeightInit& init) {
  return apply(name, Dense{units}, {input}, init);
}

Value ModelBuilder::head(const std::string& name, Value input, const WeightInit& init) {
  return dense(name, input, options_.classes, init);
}

Value ModelBuilder::batch_norm(const std::string& name, Value input, const BatchNorm& op) {
  const float epsilon = options_.variant.norm_epsilon.value_or(op.epsilon);
  return apply(name, BatchNorm{epsilon, op.learn_scale}, {input});
}

Value ModelBuilder::layer_norm(const std::string& name, Value input, const LayerNorm& op) {
  return apply(name, LayerNorm{options_.variant.norm_epsilon.value_or(op.epsilon)}, {input});
}

Value ModelBuilder::learned(const std::string& name, std::vector<Index> dims, const Learned& op,
                            Init init) {
  const Value output = apply(name, op, {});
  Parameter& tensor = last_parameter(0);
  tensor.dims = std::move(dims);
  tensor.init = init;
  ensure(tensor.size() == op.shape.sample_size(), "a parameter's dims fit its shape");
  return output;
}

Value ModelBuilder::max_pool(Value input, const WindowShape& shape, bool ceil_mode) {
  return apply("max pool", Pool{Pool::Kind::max, window(input, shape), ceil_mode}, {input});
}

Value ModelBuilder::average_pool(Value input, const WindowShape& shape) {
  return apply("average pool", Pool{Pool::Kind::average, window(input, shape)}, {input});
}

Value ModelBuilder::global_average(Value input) {
  return average_pool(input, {shape(input).h, shape(input).w, 1, Padding::valid});
}

Value ModelBuilder::dropout(Value input, const Dropout& op) {
  if (!options_.with_dropout) return input;
  return apply(Dropout{options_.dropout_rate.value_or(op.rate), op.inverted}, {input});
}

Value ModelBuilder::optional_dropout(Value input) {
  return options_.dropout_rate ? dropout(input, {}) : input;
}

Value ModelBuilder::drop_path(Value input, double depth) {
  const auto rate = static_cast<float>(depth * options_.drop_path_rate);
  return rate > 0 ? apply(DropPath{rate}, {input}) : input;
}

Value ModelBuilder::relu(Value input, const Relu& op) { return apply(op, {input}); }
Value ModelBuilder::add(Value a, Value b) { return apply("add", Add{}, {a, b}); }

Value ModelBuilder::concat(std::vector<Value> inputs) {
  return apply("concat", Concat{}, std::move(inputs));
}

Model ModelBuilder::finish(Value logits) {
  model_.outputs = {{"features", model_.head().inputs[0]}, {"logits", logits}};
  model_.outputs["loss"] = apply("loss", SoftmaxCrossEntropy{}, {logits});
  model_.lay_out();
  return std::move(model_);
}

}  // namespace trainerd::inline models
