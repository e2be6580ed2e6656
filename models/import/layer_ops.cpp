// These ops are layers that care which axis is the channels: convolutions, dense layers, norms,
// pools and attention. Each first has its input arranged so, which seldom needs a copy.

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "models/import/ops.h"

namespace trainerd::importer {
namespace {

// Returns the input in `slot` as a tensor of `dims` that the layer owns.
TensorUse tensor_for(const Call& call, std::size_t slot, const View& view, const Dims& dims) {
  const std::optional<TensorUse> use = call.layers.use_of(view.layer, view.flat(), dims);
  const bool is_statistic = slot > 2;
  if (use && (is_statistic || call.layers.tensor(use->tensor).is_learned())) return *use;
  throw BadInput(
      "'{}' must be a parameter of the shape {}. trainerd has no layers whose weights are fixed or "
      "computed",
      printable(call.node.inputs[slot]), text_of(dims));
}

TensorUse vector_for(const Call& call, std::size_t slot, Index size) {
  const auto* fixed = call.get<Constant>(slot);
  const bool is_absent = !call.has(slot) || (fixed != nullptr && fixed->buffer_name.empty());
  if (is_absent && call.node.op.ends_with("Normalization") && slot <= 2)
    throw BadInput("trainerd has norms only with both a weight and a bias");
  return tensor_for(call, slot, call.view(slot), {size});
}

// Appends the bias of a Conv or a Gemm to the layer's `tensors`, if it has one.
void add_bias(const Call& call, Index size, std::vector<TensorUse>& tensors) {
  const auto* fixed = call.get<Constant>(2);
  const bool is_zero = fixed != nullptr && fixed->is_uniform() && fixed->values()[0] == 0;
  if (call.has(2) && !is_zero) return tensors.push_back(vector_for(call, 2, size));
  const StateTensor& weight = call.layers.tensor(tensors[0].tensor);
  const auto name = call.state.removed_bias_of(weight.name);
  if (!name || call.has(2)) return;
  const SharedTensor zeros = OnnxTensor::of({size}, std::vector<float>(size));
  const View bias = call.layers.add_tensor({*name, {size}, zeros, weight.role, weight.naming});
  tensors.push_back(call.layers[bias.layer].tensors[0]);
}

// A layer holds an input of the form [batch, channels, rows, columns], where columns are optional.
LayerId as_image(const Call& call, const View& x) {
  Dims dims = x.dims();
  if (x.rank() != 3 && x.rank() != 4)
    throw BadInput("trainerd has this op only in one or two dimensions, not for {}", text_of(dims));
  if (std::ranges::any_of(x.axes[0], &Factor::is_stored)) refuse_mixed_samples();
  dims.resize(4, 1);
  return call.layers.arrange(x.layer, x.flat({1, x.rank()}), {1, dims[1], dims[2], dims[3]});
}

// Returns the view of a layer's output, with the batch and the rank of `input`.
View image_like(const Call& call, const View& input, LayerId layer) {
  const Shape shape = call.layers[layer].shape;
  View view = View::contiguous(layer, {1, shape.c, shape.h, shape.w});
  view.axes[0] = input.axes[0];
  view.axes.resize(input.rank());
  return view;
}

// This is a window and the tensor that it slides over.
struct Sliding {
  View input;
  Window window;
};

Dims per_axis(const Dims& given, std::size_t count, Index least, const char* what) {
  constexpr Index kMost = 255;
  const auto fits = [&](Index size) { return size >= least && size <= kMost; };
  if (given.size() != count || !std::ranges::all_of(given, fits))
    throw BadInput("its {} must be {} sizes from {} to {}", what, count, least, kMost);
  return given;
}

// A Pad just before the node becomes part of the window, if it pads with `neutral`.
Sliding sliding_for(const Call& call, const Dims& kernel, std::optional<double> neutral) {
  const OnnxNode& node = call.node;
  Sliding result{call.view(0), {}};
  const Dims dims = result.input.dims();
  const std::size_t count = dims.size() == 3 ? 1 : 2;
  if (dims.size() != count + 2)
    throw BadInput("trainerd has this op only in one or two dimensions, not for {}", text_of(dims));
  const Dims sizes = per_axis(kernel, count, 1, "kernel");
  const Dims strides = per_axis(node.integers("strides", Dims(count, 1)), count, 1, "strides");
  const Dims spacing = per_axis(node.integers("dilations", Dims(count, 1)), count, 1, "dilations");
  const Dims pads = per_axis(node.integers("pads", Dims(2 * count)), 2 * count, 0, "pads");
  const std::string automatic = node.text("auto_pad", "NOTSET");

  Dims earlier(2 * dims.size());
  if (const Call* pad = call.from(0, "Pad");
      pad != nullptr && pad->scalar(2, "value", 0) == neutral) {
    const Dims own = pads_of(*pad);
    const Index beside = own[0] + own[1] + own[dims.size()] + own[dims.size() + 1];
    if (beside == 0 && std::ranges::min(own) == 0 &&
        std::ranges::max(own) < std::ranges::min(sizes)) {
      earlier = own;
      result.input = pad->view(0);
    }
  }
  for (std::size_t i = 0; i < count; ++i) {
    WindowAxis axis{sizes[i], strides[i], pads[i], pads[count + i], spacing[i]};
    if (automatic.starts_with("SAME")) {
      const Index reach = (ceil_div(dims[2 + i], axis.stride) - 1) * axis.stride + axis.span();
      const Index total = std::max<Index>(reach - dims[2 + i], 0);
      axis.pad_before = automatic == "SAME_UPPER" ? total / 2 : total - total / 2;
      axis.pad_after = total - axis.pad_before;
    }
    axis.pad_before += earlier[2 + i];
    axis.pad_after += earlier[dims.size() + 2 + i];
    (i == 0 ? result.window.rows : result.window.columns) = axis;
  }
  return result;
}

Operand conv(const Call& call) {
  const View weight = call.view(1);
  Dims dims = weight.dims();
  if (dims.size() < 3) throw BadInput("its weight cannot have the shape {}", text_of(dims));
  const auto [x, window] = sliding_for(call, {dims.begin() + 2, dims.end()}, 0);
  const Index groups = call.node.integer("group", 1);
  if (size_of({dims[1], groups}) != x.dims()[1])
    throw BadInput("its weight {} does not fit its input {}", text_of(dims), text_of(x.dims()));
  std::vector<TensorUse> tensors{tensor_for(call, 1, weight, dims)};
  add_bias(call, dims[0], tensors);
  const Conv op{dims[0], window, groups, tensors.size() > 1};
  return image_like(call, x, call.layers.add(op, {as_image(call, x)}, tensors));
}

// Returns the view of a layer that has `axis` as its channels. Its pixels are in any order.
View with_channels(const Call& call, const View& x, Index axis) {
  const Factors pixels = in_stored_order(x.flat({0, axis}) + x.flat({axis + 1, x.rank()}));
  const Shape shape = call.layers.shape_like(x.layer, product(x.axes[axis]), product(pixels));
  View result = x.of_copy(call.layers.arrange(x.layer, x.axes[axis] + pixels, shape), pixels);
  result.axes[axis] = factor(shape.c, shape.pixels());
  return result;
}

// `weight` has PyTorch's layout, [units, inputs].
View dense(const Call& call, View x, const View& weight, bool may_have_bias) {
  const Dims dims = weight.dims();
  if (dims.size() != 2 || x.rank() == 0 || x.dims().back() != dims[1])
    throw BadInput("its weight {} does not fit its input {}", text_of(dims), text_of(x.dims()));
  std::vector<TensorUse> tensors{tensor_for(call, 1, weight, dims)};
  if (may_have_bias) add_bias(call, dims[0], tensors);
  const bool has_bias = tensors.size() > 1;
  const Index last = x.rank() - 1;
  if (in_stored_order(x.flat({0, last})).empty()) {
    // A Dense layer flattens its input, whatever shape that has.
    const Shape own = call.layers[x.layer].shape;
    const Shape shape = own.sample_size() == dims[1] ? own : Shape{1, dims[1]};
    const LayerId input = call.layers.arrange(x.layer, x.axes[last], shape);
    x.layer = call.layers.add(Dense{.units = dims[0], .bias = has_bias}, {input}, tensors);
  } else {
    x = with_channels(call, x, last);
    x.layer = call.layers.add(TokenDense{dims[0], has_bias}, {x.layer}, tensors);
  }
  x.axes[last] = factor(dims[0], call.layers[x.layer].shape.pixels());
  return x;
}

Operand gemm(const Call& call) {
  const OnnxNode& node = call.node;
  if (call.has(2) && node.real("beta", 1) != 1) throw BadInput("trainerd needs its `beta` to be 1");
  const View x = node.integer("transA", 0) != 0 ? swap_last_axes(call.view(0)) : call.view(0);
  const View weight = node.integer("transB", 0) != 0 ? call.view(1) : swap_last_axes(call.view(1));
  return dense(call, scale(call, x, node.real("alpha", 1)), weight, true);
}

// All axes before the last two are the batch and the heads.
Dims leading_dims(const View& view) {
  if (view.rank() < 2) throw BadInput("it needs a matrix, not {}", text_of(view.dims()));
  Dims dims = view.dims();
  dims.resize(dims.size() - 2);
  return dims;
}

View with_leading(const View& view, Dims leading) {
  for (const Index axis : {view.rank() - 2, view.rank() - 1})
    leading.push_back(product(view.axes[axis]));
  size_of(leading);
  return view.expanded(leading);
}

Scores scores_of(const Call& call, const View& queries, const View& keys) {
  const Dims leading = broadcast(leading_dims(queries), leading_dims(keys));
  if (queries.dims().back() != keys.dims().back())
    throw BadInput("it cannot multiply {} with {}", text_of(call.dims(0)), text_of(call.dims(1)));
  Scores scores{with_leading(queries, leading), with_leading(keys, leading)};
  scores.queries = unscaled(call, scores.queries, scores.scale);
  scores.keys = unscaled(call, scores.keys, scores.scale);
  return scores;
}

// The kernel reads Q, K and V straight from the layer that computed all three, if there is one.
std::vector<LayerId> packed_if_possible(const LayerGraph& layers, std::vector<LayerId> parts) {
  for (Index which = 0; which < 3; ++which) {
    const auto* slice = layers.op_of<Slice>(parts[which]);
    if (slice == nullptr) return parts;
    const LayerId whole = layers[parts[which]].inputs[0];
    const Index width = layers[parts[0]].shape.c;
    if (whole != layers[parts[0]].inputs[0] || slice->axis != SampleAxis::channels ||
        layers[whole].shape.c != 3 * width ||
        slice->range != Range{which * width, (which + 1) * width}) {
      return parts;
    }
  }
  return {layers[parts[0]].inputs[0]};
}

View attend(const Call& call, const Scores& scores, const View& values) {
  LayerGraph& layers = call.layers;
  const Dims leading = broadcast(leading_dims(scores.queries), leading_dims(values));
  const std::vector<View> parts{with_leading(scores.queries, leading),
                                with_leading(scores.keys, leading), with_leading(values, leading)};
  if (parts[1].dims() != parts[2].dims()) {
    throw BadInput("trainerd needs keys and values of one shape, not {} and {}",
                   text_of(parts[1].dims()), text_of(parts[2].dims()));
  }
  if (!(scores.scale > 1e-30 && scores.scale < 1e30))
    throw BadInput("attention cannot have the scale {}", scores.scale);
  const Index tokens = std::ssize(leading);
  const Index width = parts[0].dims().back();
  const BatchPlace place(
      {parts[0].flat({0, tokens}), parts[1].flat({0, tokens}), parts[2].flat({0, tokens})});
  std::vector<LayerId> inputs;
  for (const View& part : parts) {
    const Factors order =
        place.without_batch(part.flat({0, tokens})) + part.axes.back() + part.axes[tokens];
    const Shape shape = layers.shape_like(parts[inputs.empty() ? 0 : 1].layer,
                                          place.sample_size() * width, product(part.axes[tokens]));
    inputs.push_back(layers.arrange(part.layer, order, shape));
  }
  const bool has_usual_scale =
      std::abs(scores.scale * std::sqrt(static_cast<double>(width)) - 1) < 1e-6;
  const Attention op{place.sample_size(), has_usual_scale ? 0 : static_cast<float>(scores.scale)};
  const LayerId output = layers.add(op, packed_if_possible(layers, inputs));
  const Index queries = layers[output].shape.pixels();
  auto axes = grouped(place.with_batch(width * queries), leading);
  if (!axes) refuse_mixed_samples();
  axes->insert(axes->end(), {factor(queries, 1), factor(width, queries)});
  return {output, *axes};
}

Operand matrix_product(const Call& call) {
  const auto* scores = call.get<Scores>(0);
  const View right = call.view(1);
  if (scores != nullptr && scores->has_softmax) return attend(call, *scores, right);
  if (right.rank() == 2 && !call.layers[right.layer].reads_images)
    return dense(call, call.view(0), swap_last_axes(right), false);
  return scores_of(call, call.view(0), swap_last_axes(right));
}

Operand attention(const Call& call) {
  const OnnxNode& node = call.node;
  if (call.inputs.size() > 3 &&
      !std::ranges::all_of(node.inputs.begin() + 3, node.inputs.end(), &std::string::empty)) {
    throw BadInput("trainerd has attention only without a mask, a bias or a cache");
  }
  if (node.integer("is_causal", 0) != 0 || node.real("softcap", 0) != 0)
    throw BadInput("trainerd has attention only without `is_causal` and `softcap`");
  const auto by_head = [&](std::size_t slot) {
    View part = call.view(slot);
    if (part.rank() != 3) return part;
    const Dims dims = part.dims();
    const Index heads =
        std::max<Index>(node.integer(slot == 0 ? "q_num_heads" : "kv_num_heads", 1), 1);
    part = std::get<View>(reshape(call, part, {dims[0], dims[1], heads, dims[2] / heads}));
    std::swap(part.axes[1], part.axes[2]);
    return part;
  };
  const View queries = by_head(0);
  Scores scores = scores_of(call, queries, by_head(1));
  scores.scale *= node.real("scale", 1 / std::sqrt(static_cast<double>(queries.dims().back())));
  View output = attend(call, scores, by_head(2));
  if (call.dims(0).size() != 3) return output;
  std::swap(output.axes[1], output.axes[2]);
  return operand_of(reshape(call, output, call.dims(0)));
}

Operand batch_norm(const Call& call) {
  View x = call.view(0);
  x = with_channels(call, x, axis_among(x.rank(), 1));
  std::vector<TensorUse> tensors;
  for (std::size_t slot = 1; slot <= 4; ++slot)
    tensors.push_back(vector_for(call, slot, x.dims()[1]));
  // ONNX's momentum is the share that is kept, and PyTorch's is the share that is new.
  const double kept = call.node.real("momentum", 0.9);
  if (!(kept >= 0 && kept <= 0.999999)) throw BadInput("its `momentum` must be from 0 to below 1");
  ++call.findings.momenta[std::round((1 - kept) * 1e6) / 1e6];
  call.findings.is_in_training_mode |= call.node.integer("training_mode", 0) != 0;
  const BatchNorm op{.epsilon = static_cast<float>(call.node.real("epsilon", 1e-5))};
  return x.of(call.layers.add(op, {x.layer}, tensors));
}

// The axes from `first` to the end are normalized together.
Operand layer_norm(const Call& call) {
  View x = call.view(0);
  const Dims dims = x.dims();
  const Index first = axis_among(x.rank(), call.node.integer("axis", -1));
  x.axes[first] = x.flat({first, x.rank()});
  x.axes.resize(first + 1);
  x = with_channels(call, x, first);
  const Index width = x.dims()[first];
  const LayerNorm op{static_cast<float>(call.node.real("epsilon", 1e-5))};
  x.layer =
      call.layers.add(op, {x.layer}, {vector_for(call, 1, width), vector_for(call, 2, width)});
  return operand_of(reshape(call, x, dims));
}

// Returns whether a reduction takes each axis away.
std::vector<bool> reduced_axes(const Call& call) {
  const Index rank = std::ssize(call.dims(0));
  if (call.node.op.starts_with("Global")) {
    std::vector<bool> is_reduced(rank, true);
    std::fill_n(is_reduced.begin(), std::min<Index>(rank, 2), false);
    return is_reduced;
  }
  const Dims axes = call.integers(1, "axes");
  std::vector<bool> is_reduced(rank,
                               axes.empty() && call.node.integer("noop_with_empty_axes", 0) == 0);
  for (const Index axis : axes) is_reduced[axis_among(rank, axis)] = true;
  return is_reduced;
}

// What is kept becomes the channels of a layer, and what is reduced becomes its pixels.
Operand reduce(const Call& call) {
  const View x = call.view(0);
  const std::vector<bool> is_reduced = reduced_axes(call);
  View result{x.layer, {}};
  Factors reduced;
  for (Index axis = 0; axis < x.rank(); ++axis) {
    if (!is_reduced[axis]) {
      result.axes.push_back(x.axes[axis]);
      continue;
    }
    reduced = reduced + x.axes[axis];
    if (call.node.integer("keepdims", 1) != 0) result.axes.emplace_back();
  }
  if (has_batch(reduced)) refuse_mixed_samples();
  const Factors channels = in_stored_order(result.flat());
  const Factors pixels = in_stored_order(reduced);
  if (!pixels.empty()) {
    const Shape shape = call.layers.shape_like(x.layer, product(channels), product(pixels));
    const bool is_maximum = call.node.op.find("Max") != std::string::npos;
    const Op op = is_maximum ? Op(Pool{Pool::Kind::max, {{shape.h}, {shape.w}}}) : Op(Mean());
    const LayerId input = call.layers.arrange(x.layer, channels + pixels, shape);
    result = result.of_copy(call.layers.add(op, {input}), channels);
  }
  return scale(call, result,
               call.node.op == "ReduceSum" ? static_cast<double>(product(reduced)) : 1);
}

Operand pool(const Call& call) {
  const bool is_maximum = call.node.op == "MaxPool";
  const bool ceil_mode = call.node.integer("ceil_mode", 0) != 0;
  const auto neutral = is_maximum && !ceil_mode ? std::optional(-HUGE_VAL) : std::nullopt;
  auto [x, window] = sliding_for(call, call.node.integers("kernel_shape"), neutral);
  Pool op{is_maximum ? Pool::Kind::max : Pool::Kind::average, window, ceil_mode};
  LayerId input = as_image(call, x);
  if (!is_maximum && call.node.integer("count_include_pad", 0) != 0) {
    // Our average leaves its padding out, so the zeros go into its input.
    const Shape before = call.layers[input].shape;
    const Shape wanted = output_shape(op, {&before, 1});
    Dims pads(8);
    pads[2] = std::exchange(op.window.rows.pad_before, 0);
    pads[3] = std::exchange(op.window.columns.pad_before, 0);
    pads[6] = std::exchange(op.window.rows.pad_after, 0);
    pads[7] = std::exchange(op.window.columns.pad_after, 0);
    const View image = View::contiguous(input, {1, before.c, before.h, before.w});
    input = as_image(call, std::get<View>(pad(call, image, pads, 0)));
    if (output_shape(op, {&call.layers[input].shape, 1}) != wanted)
      throw BadInput("trainerd cannot count its padding with this `ceil_mode`");
  }
  return image_like(call, x, call.layers.add(op, {input}));
}

Dims resized_dims(const Call& call) {
  if (call.has(3)) return call.constant(3).integers();
  Dims dims = call.dims(0);
  const Constant scales = call.constant(2);
  if (scales.size() != std::ssize(dims)) throw BadInput("it needs a scale for each axis");
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    const double size = static_cast<double>(dims[axis]) * scales.values()[axis];
    if (!(std::abs(size - std::round(size)) < 1e-4))
      throw BadInput("its scales do not give whole sizes. Give F.interpolate a `size` instead");
    dims[axis] = to_index(std::round(size));
  }
  return dims;
}

Operand resize(const Call& call) {
  const OnnxNode& node = call.node;
  View x = call.view(0);
  const Dims before = x.dims();
  const Dims dims = resized_dims(call);
  if (dims == before) return x;
  // PyTorch antialiases with the coefficient -0.5 and without the pixels outside, although its
  // exporter may write the defaults.
  const bool antialias = node.integer("antialias", 0) != 0;
  const double coefficient = node.real("cubic_coeff_a", -0.75);
  const bool is_as_in_pytorch =
      antialias ? coefficient == -0.75 || coefficient == -0.5
                : coefficient == -0.75 && node.integer("exclude_outside", 0) == 0;
  if (node.text("mode", "") != "cubic" || !is_as_in_pytorch ||
      !is_among(node.text("coordinate_transformation_mode", "half_pixel"),
                {"half_pixel", "pytorch_half_pixel"}) ||
      node.has("axes") || dims.size() != 4 || before.size() != 4 || dims[0] != before[0] ||
      dims[1] != before[1]) {
    throw BadInput("trainerd resizes only images, as mode=\"bicubic\", align_corners=False does");
  }
  const Resize op{dims[2], dims[3], antialias};
  return image_like(call, x, call.layers.add(op, {as_image(call, x)}));
}

// Returns the axis that a mean keeps with the size 1, if it reduces only one.
std::optional<Index> only_axis_of(const Call* mean) {
  if (mean == nullptr || mean->node.integer("keepdims", 1) == 0) return std::nullopt;
  const std::vector<bool> is_reduced = reduced_axes(*mean);
  if (std::ranges::count(is_reduced, true) != 1) return std::nullopt;
  return std::ranges::find(is_reduced, true) - is_reduced.begin();
}

}  // namespace

// The form is (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon).
std::optional<View> spelled_out_layer_norm(const Call& division) {
  const auto from = [](const Call* call, std::size_t slot, std::string_view op) {
    return call == nullptr ? nullptr : call->from(slot, op);
  };
  const Call* centred = from(&division, 0, "Sub");
  const Call* mean = from(centred, 1, "ReduceMean");
  const Call* sum = from(from(&division, 1, "Sqrt"), 0, "Add");
  const Call* variance = from(sum, 0, "ReduceMean");
  const Call* square = from(variance, 0, "Pow");
  const Call* squared = from(square, 0, "Sub");
  const std::optional<Index> axis = only_axis_of(mean);
  if (!axis || squared == nullptr || only_axis_of(variance) != axis || square->scalar(1) != 2 ||
      squared->node.inputs != centred->node.inputs ||
      mean->node.inputs[0] != centred->node.inputs[0] || mean->dims(0) != centred->dims(0)) {
    return std::nullopt;
  }
  const View x = with_channels(division, centred->view(0), *axis);
  return x.of(division.layers.add(LayerNorm{static_cast<float>(sum->scalar(1))}, {x.layer}));
}

const OpTable& layer_ops() {
  static const OpTable table{
      {"Attention", attention},
      {"AveragePool", pool},
      {"BatchNormalization", batch_norm},
      {"Conv", conv},
      {"Gemm", gemm},
      {"GlobalAveragePool", reduce},
      {"GlobalMaxPool", reduce},
      {"LayerNormalization", layer_norm},
      {"MatMul", matrix_product},
      {"MaxPool", pool},
      {"ReduceMax", reduce},
      {"ReduceMean", reduce},
      {"ReduceSum", reduce},
      {"Resize", resize},
  };
  return table;
}

}  // namespace trainerd::importer
