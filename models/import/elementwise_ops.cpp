// These ops work on each value by itself. Exporters spell SiLU, GELU, drop path and a dense layer's
// bias as several of them, so each op looks at what its inputs are and joins up with those.

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numbers>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "models/import/ops.h"

namespace trainerd::importer {
namespace {

using Kind = Activation::Kind;

// Files hold their constants in fp32.
bool is_near(double value, double wanted) { return std::abs(value - wanted) <= 1e-6 * wanted; }

View apply(const Call& call, const Op& op, const View& x) {
  return x.of(call.layers.add(op, {x.layer}));
}

std::optional<double> uniform_value(const Call& call, std::size_t slot) {
  const auto* constant = call.get<Constant>(slot);
  if (constant == nullptr || !constant->is_uniform()) return std::nullopt;
  return constant->values()[0];
}

// This is a factor that two operands have in common.
struct SharedFactor {
  Index size;
  std::array<Index, 2> strides;  // It has one for each operand.
  Factor* in_result;

  Factor of(std::size_t operand) const { return {size, strides[operand]}; }
};

Factors factors_of(const std::vector<SharedFactor>& shared, std::size_t operand) {
  Factors factors;
  for (const SharedFactor& one : shared) factors.push_back(one.of(operand));
  return factors;
}

bool align_axes(View& first, View& second) {
  for (Index axis = 0; axis < first.rank(); ++axis) {
    if (!align(first.axes[axis], second.axes[axis])) return false;
  }
  return true;
}

// Two operands have been brought into the layouts that Add and Multiply take. `result` is the view
// of such an op's output, and for now views the first operand.
struct Operands {
  View result;
  LayerId second;
};

// The larger operand keeps its layout if it can. If the other one is repeated along some factors,
// those become the pixels, because the ops broadcast only a vector of channels.
Operands arrange_operands(LayerGraph& layers, const View& left, const View& right) {
  const Dims dims = broadcast(left.dims(), right.dims());
  View first = left.expanded(dims);
  View second = right.expanded(dims);
  const auto weight_of = [&](const View& view) {
    const Layer& layer = layers[view.layer];
    return std::tuple(layer.shape.sample_size(), layer.reads_images, layer.follows_weights);
  };
  if (weight_of(first) < weight_of(second)) std::swap(first, second);
  if (!align_axes(first, second)) {
    first = layers.in_own_order(first);
    second = layers.in_own_order(second);
    if (!align_axes(first, second)) refuse_mixed_samples();
  }

  View result = first;
  std::vector<SharedFactor> shared;
  for (Index axis = 0; axis < first.rank(); ++axis) {
    for (std::size_t i = 0; i < first.axes[axis].size(); ++i) {
      const Factor a = first.axes[axis][i];
      const Factor b = second.axes[axis][i];
      Factor& own = result.axes[axis][i];
      own.stride = std::min(a.stride, b.stride);
      if (a.is_stored() || b.is_stored()) shared.push_back({a.size, {a.stride, b.stride}, &own});
    }
  }
  if (std::ranges::count_if(result.flat(), &Factor::is_batch) > 1) refuse_mixed_samples();
  std::ranges::stable_sort(shared, std::greater(), [](const SharedFactor& one) {
    return std::pair(!one.of(1).is_repeated(), one.strides[0]);
  });
  const Index size = product(factors_of(shared, 0));
  Index stride = size;
  for (const SharedFactor& one : shared) one.in_result->stride = stride /= one.size;

  const Shape own = layers[first.layer].shape;
  Shape shape = layers.shape_like(first.layer, size / own.pixels(), own.pixels());
  Factors order = factors_of(shared, 1);
  const bool is_broadcast = std::erase_if(order, std::mem_fn(&Factor::is_repeated)) > 0;
  if (is_broadcast && order.empty()) {
    order = factor(shape.c, Factor::kRepeated);
  } else if (is_broadcast) {
    shape = layers.shape_like(first.layer, product(order), size / product(order));
  }
  result.layer = layers.arrange(first.layer, factors_of(shared, 0), shape);
  return {result, layers.arrange(second.layer, order, is_broadcast ? Shape{1, shape.c} : shape)};
}

// Gives a vector to the layer that it is applied to, if that layer lacks its tensor `position`. So
// a dense layer gets its bias, and a layer norm that was spelled out gets its weight and bias.
bool joins_layer(const Call& call, const Operands& operands, std::size_t position) {
  Layer& layer = call.layers[operands.result.layer];
  auto* dense = std::get_if<Dense>(&layer.op);
  auto* token_dense = std::get_if<TokenDense>(&layer.op);
  const bool can_take =
      dense != nullptr || token_dense != nullptr || std::holds_alternative<LayerNorm>(layer.op);
  const bool is_only_reader = std::ranges::any_of(call.inputs, [&](const Call::Input& input) {
    return input.source != nullptr && &input.source->node == layer.node && !input.has_other_readers;
  });
  const Index channels = layer.shape.c;
  if (!can_take || layer.tensors.size() != position || !is_only_reader ||
      call.layers[operands.second].shape != Shape{1, channels}) {
    return false;
  }
  const auto use = call.layers.use_of(operands.second, factor(channels, 1), {channels});
  if (!use || !call.layers.tensor(use->tensor).is_learned()) return false;
  layer.tensors.push_back(*use);
  layer.node = &call.node;
  if (dense != nullptr) dense->bias = true;
  if (token_dense != nullptr) token_dense->bias = true;
  return true;
}

// The layer is `input * factor + offset`, where the input may be the layer itself.
struct Line {
  LayerId input;
  double factor = 1;
  double offset = 0;
};

Line line_of(const LayerGraph& layers, LayerId layer) {
  const auto* op = layers.op_of<Scale>(layer);
  return op == nullptr ? Line{layer} : Line{layers[layer].inputs[0], op->factor, op->offset};
}

// Returns x * gate as one activation, if the gate is a function of x that makes one.
std::optional<View> gated_activation(const Call& call, const View& x, const View& gate) {
  const LayerGraph& layers = call.layers;
  const Line outer = line_of(layers, gate.layer);
  const Line own = line_of(layers, x.layer);
  const Layer& function = layers[outer.input];
  if (x.axes != gate.axes || function.inputs.size() != 1) return std::nullopt;
  const auto* activation = layers.op_of<Activation>(gate.layer);
  if (activation != nullptr && function.inputs[0] == x.layer) {
    if (activation->kind == Kind::sigmoid) return apply(call, Activation{Kind::silu}, x);
    if (activation->kind == Kind::hard_sigmoid) return apply(call, Activation{Kind::hard_swish}, x);
  }
  if (function.only_within == nullptr || function.node->op != "Erf") return std::nullopt;
  const Line inner = line_of(layers, function.inputs[0]);
  if (inner.input != own.input || own.offset != 0 || inner.offset != 0 ||
      outer.factor != outer.offset || !is_near(inner.factor * std::numbers::sqrt2, 1)) {
    return std::nullopt;
  }
  const View gelu = apply(call, Activation{Kind::gelu}, x.of(own.input));
  return scale(call, gelu, 2 * own.factor * outer.factor);
}

View multiply(const Call& call, const View& first, const View& second) {
  if (const auto joined = gated_activation(call, first, second)) return *joined;
  if (const auto joined = gated_activation(call, second, first)) return *joined;
  const Operands operands = arrange_operands(call.layers, first, second);
  if (joins_layer(call, operands, 0)) return operands.result;
  return operands.result.of(call.layers.add(Multiply(), {operands.result.layer, operands.second}));
}

View drop_path(const Call& call, const View& x, const RandomMask& mask) {
  if (!mask.keep || size_of(mask.dims) != call.batch_size || x.rank() != std::ssize(mask.dims))
    throw BadInput(
        "trainerd has random masks only with one value for each sample, as in drop path");
  for (Index axis = 0; axis < x.rank(); ++axis) {
    if (mask.dims[axis] > 1 && x.axes[axis] != Factors{{call.batch_size, Factor::kBatch}})
      refuse_mixed_samples();
  }
  const auto rate = static_cast<float>(1 - *mask.keep);
  return scale(call, rate == 0 ? x : apply(call, DropPath{rate}, x), *mask.keep * mask.scale);
}

// A module that normalizes its images subtracts a mean that it keeps in a buffer. TorchScript does
// not say so, and the mean would be learned.
void mark_mean_of_images(const Call& subtraction) {
  const auto* images = subtraction.get<View>(0);
  const auto* mean = subtraction.get<View>(1);
  if (images == nullptr || mean == nullptr) return;
  const Layer& layer = subtraction.layers[images->layer];
  StateTensor* tensor = subtraction.layers.tensor_in(mean->layer);
  if (layer.reads_images && !layer.follows_weights && tensor != nullptr &&
      tensor->role == StateTensor::Role::unmarked && size_of(tensor->dims) <= 3) {
    tensor->role = StateTensor::Role::buffer;
  }
}

// This multiplies the input in `slot` by a number, and broadcasts it against the other input.
Operand times(const Call& call, std::size_t slot, double factor) {
  if (const auto* mask = call.get<RandomMask>(slot); mask != nullptr && mask->keep)
    return RandomMask{mask->dims, mask->keep, mask->scale * factor};
  if (const auto* scores = call.get<Scores>(slot); scores != nullptr && !scores->has_softmax)
    return Scores{scores->queries, scores->keys, scores->scale * factor};
  return scale(call, call.view(slot).expanded(broadcast(call.dims(0), call.dims(1))), factor);
}

Operand add_or_subtract(const Call& call) {
  const std::array<double, 2> signs{1, call.node.op == "Sub" ? -1.0 : 1.0};
  if (call.node.op == "Sub") mark_mean_of_images(call);
  for (const std::size_t slot : {0, 1}) {
    const std::optional<double> offset = uniform_value(call, 1 - slot);
    if (!offset) continue;
    if (call.get<Scores>(slot) != nullptr && *offset == 0) return times(call, slot, signs[slot]);
    const View x = call.view(slot).expanded(broadcast(call.dims(0), call.dims(1)));
    return scale(call, x, signs[slot], signs[1 - slot] * *offset);
  }
  const View first = call.view(0);
  return add(call, first, scale(call, call.view(1), signs[1]));
}

Operand multiply_op(const Call& call) {
  for (const std::size_t slot : {0, 1}) {
    if (const auto factor = uniform_value(call, 1 - slot)) return times(call, slot, *factor);
  }
  for (const std::size_t slot : {0, 1}) {
    if (const auto* mask = call.get<RandomMask>(1 - slot))
      return drop_path(call, call.view(slot), *mask);
  }
  const View first = call.view(0);
  return multiply(call, first, call.view(1));
}

Operand divide(const Call& call) {
  if (const auto normalized = spelled_out_layer_norm(call)) return *normalized;
  const Constant divisor = call.constant(1);
  if (divisor.is_uniform()) return times(call, 0, 1 / divisor.values()[0]);
  const Constant inverse(divisor.dims(), Constant::Kind::real,
                         [&](Index index) { return 1 / divisor.values()[index]; });
  const View first = call.view(0);
  return multiply(call, first, call.view_of(inverse));
}

Operand power(const Call& call) {
  const View x = call.view(0);
  const double exponent = call.scalar(1);
  if (exponent != 1 && exponent != 2 && exponent != 3)
    throw BadInput("trainerd has only the exponents 1, 2 and 3");
  View result = x;
  for (int done = 1; done < exponent; ++done) result = multiply(call, result, x);
  return result;
}

View clip(const Call& call, View x, double least, double most) {
  // An exporter may give the largest float for no bound.
  constexpr double kLargest = 3e38;
  if (const auto* relu = call.layers.op_of<Relu>(x.layer); relu != nullptr && least <= 0) {
    most = std::min<double>(most, relu->ceiling);
    least = 0;
    x.layer = call.layers[x.layer].inputs[0];
  }
  if (!(least < most)) throw BadInput("its lower bound must be below its upper bound");
  if (least < -kLargest && most > kLargest) return x;
  // Each side is a ReLU that starts at a pivot between the bounds. A pivot far from 0 would round
  // small values away, and one at 0 would lose the gradient of exact zeros.
  const double pivot = least >= 0 ? least : std::min({0x1.7p-20, most, std::abs(most) / 2});
  const auto side = [&](double sign, double reach) {
    const Relu relu{reach > kLargest ? INFINITY : static_cast<float>(reach)};
    return scale(call, apply(call, relu, scale(call, x, sign, -sign * pivot)), sign);
  };
  if (pivot == least) return scale(call, side(1, most - pivot), 1, pivot);
  const View below = scale(call, side(-1, pivot - least), 1, pivot);
  return pivot == most ? below : add(call, side(1, most - pivot), below);
}

Operand clip_op(const Call& call) {
  return clip(call, call.view(0), call.scalar(1, "min", -HUGE_VAL),
              call.scalar(2, "max", HUGE_VAL));
}

Operand min_or_max(const Call& call) {
  if (call.inputs.size() != 2) throw BadInput("trainerd has this op only with two inputs");
  const std::size_t slot = uniform_value(call, 0) ? 1 : 0;
  const View x = call.view(slot).expanded(broadcast(call.dims(0), call.dims(1)));
  const double bound = call.scalar(1 - slot);
  return call.node.op == "Min" ? clip(call, x, -HUGE_VAL, bound) : clip(call, x, bound, HUGE_VAL);
}

template <Kind kKind>
Operand activation(const Call& call) {
  return apply(call, Activation{kKind}, call.view(0));
}

// PyTorch's slope is 1/6, but ONNX's default is 0.2.
Operand hard_sigmoid(const Call& call) {
  const View x = scale(call, call.view(0), 6 * call.node.real("alpha", 0.2),
                       6 * call.node.real("beta", 0.5) - 3);
  return apply(call, Activation{Kind::hard_sigmoid}, x);
}

// The approximation is x * sigmoid(2 * sqrt(2 / pi) * (x + 0.044715 * x^3)).
Operand gelu(const Call& call) {
  if (call.node.text("approximate", "none") == "none") return activation<Kind::gelu>(call);
  const View x = call.view(0);
  const double slope = 2 * std::sqrt(2 / std::numbers::pi);
  const View inner = multiply(call, x, scale(call, multiply(call, x, x), slope * 0.044715, slope));
  return multiply(call, x, apply(call, Activation{Kind::sigmoid}, inner));
}

Operand tanh(const Call& call) {
  return scale(call, apply(call, Activation{Kind::sigmoid}, scale(call, call.view(0), 2)), 2, -1);
}

Operand leaky_relu(const Call& call) {
  const View x = call.view(0);
  const double slope = call.node.real("alpha", 0.01);
  const View positive = scale(call, apply(call, Relu(), x), 1 - slope);
  return add(call, positive, scale(call, x, slope));
}

Operand placeholder(const Call& call, const char* only_within) {
  const View x = call.view(0);
  return x.of(call.layers.add_placeholder(only_within, x.layer));
}

Operand softmax(const Call& call) {
  const auto* scores = call.get<Scores>(0);
  if (scores == nullptr || call.node.op != "Softmax")
    return placeholder(call, "within attention, or at the end of the network");
  const Index rank = scores->queries.rank();
  if (scores->has_softmax || axis_among(rank, call.node.integer("axis", -1)) != rank - 1)
    throw BadInput("attention must take its softmax once, over the keys");
  return Scores{scores->queries, scores->keys, scores->scale, true};
}

Operand dropout(const Call& call) {
  const double rate = call.scalar(1, "ratio", 0.5);
  const bool is_training = call.has(2) && call.scalar(2) != 0;
  call.findings.is_in_training_mode |= is_training;
  if (!(rate >= 0 && rate < 1)) throw BadInput("its ratio must be at least 0 and below 1");
  if (rate == 0) return call.operand(0);
  if (call.get<Scores>(0) != nullptr) {
    call.findings.has_attention_dropout = true;
    return call.operand(0);
  }
  if (is_training) return apply(call, Dropout{static_cast<float>(rate)}, call.view(0));
  call.findings.has_idle_dropout = true;
  return call.operand(0);
}

Operand random_uniform(const Call& call) {
  if (call.node.real("low", 0) != 0 || call.node.real("high", 1) != 1)
    throw BadInput("trainerd has random numbers only from 0 to 1, as in drop path");
  return RandomMask{call.has(0) ? call.dims(0) : call.node.integers("shape")};
}

Operand less(const Call& call) {
  const auto* mask = call.get<RandomMask>(0);
  if (mask == nullptr || mask->keep)
    throw BadInput("trainerd has this op only for constants, and within drop path");
  return RandomMask{mask->dims, call.scalar(1)};
}

// Attention guards against rows that a mask has emptied, and without a mask there are none.
Operand is_nan(const Call& call) {
  if (call.get<Scores>(0) == nullptr) throw BadInput("trainerd has this op only within attention");
  return Constant::filled({}, 0, Constant::Kind::boolean);
}

Operand where(const Call& call) {
  const std::size_t slot = call.scalar(0) != 0 ? 1 : 2;
  if (call.get<Scores>(slot) != nullptr) return call.operand(slot);
  return call.view(slot).expanded(broadcast(call.dims(0), broadcast(call.dims(1), call.dims(2))));
}

}  // namespace

View scale(const Call& call, const View& x, double factor, double offset) {
  const Line before = line_of(call.layers, x.layer);
  offset += factor * before.offset;
  factor *= before.factor;
  if (is_near(factor, 1) && offset == 0) return x.of(before.input);
  if (!(std::abs(factor) + std::abs(offset) < 3e38)) throw BadInput("its constant is not finite");
  return apply(call, Scale{static_cast<float>(factor), static_cast<float>(offset)},
               x.of(before.input));
}

View unscaled(const Call& call, const View& view, double& factor) {
  const Line line = line_of(call.layers, view.layer);
  if (line.offset != 0 || line.factor <= 0) return view;
  factor *= line.factor;
  return view.of(line.input);
}

View add(const Call& call, const View& first, const View& second) {
  const Operands operands = arrange_operands(call.layers, first, second);
  if (joins_layer(call, operands, 1)) return operands.result;
  return operands.result.of(call.layers.add(Add(), {operands.result.layer, operands.second}));
}

const OpTable& elementwise_ops() {
  static const OpTable table{
      {"Add", add_or_subtract},
      {"Bernoulli",
       [](const Call& call) {
         return Operand(RandomMask{call.dims(0), call.scalar(0)});
       }},
      {"Clip", clip_op},
      {"Div", divide},
      {"Dropout", dropout},
      {"Erf", [](const Call& call) { return placeholder(call, "within a GELU"); }},
      {"Gelu", gelu},
      {"HardSigmoid", hard_sigmoid},
      {"HardSwish", activation<Kind::hard_swish>},
      {"IsNaN", is_nan},
      {"LeakyRelu", leaky_relu},
      {"Less", less},
      {"LogSoftmax", softmax},
      {"Max", min_or_max},
      {"Min", min_or_max},
      {"Mul", multiply_op},
      {"Neg", [](const Call& call) { return Operand(scale(call, call.view(0), -1)); }},
      {"Pow", power},
      {"RandomUniform", random_uniform},
      {"RandomUniformLike", random_uniform},
      {"Relu", [](const Call& call) { return Operand(apply(call, Relu(), call.view(0))); }},
      {"Sigmoid", activation<Kind::sigmoid>},
      {"Softmax", softmax},
      {"Sqrt", [](const Call& call) { return placeholder(call, "within a layer norm"); }},
      {"Sub", add_or_subtract},
      {"Tanh", tanh},
      {"Where", where},
  };
  return table;
}

}  // namespace trainerd::importer
