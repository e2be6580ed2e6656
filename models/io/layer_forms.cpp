#include "models/io/layer_forms.h"

#include <algorithm>
#include <cmath>
#include <type_traits>
#include <utility>
#include <variant>

#include "base/error.h"
#include "base/text.h"

namespace trainerd::inline models {
namespace {

using file::Layer;

constexpr Index kMaxWindow = 255;  // It limits a window's size, stride, dilation and padding.

float rate_of(float rate) {
  if (!(rate >= 0 && rate < 1)) throw BadInput("`rate` must be at least 0 and below 1");
  return rate;
}

float epsilon_of(float epsilon) {
  if (!(epsilon > 0 && epsilon <= 1)) throw BadInput("`epsilon` must be above 0, and at most 1");
  return epsilon;
}

float finite(const char* field, float value) {
  if (!std::isfinite(value)) throw BadInput("`{}` must be finite", field);
  return value;
}

SampleAxis axis_of(file::Axis axis) {
  return axis == file::CHANNELS ? SampleAxis::channels
         : axis == file::ROWS   ? SampleAxis::rows
                                : SampleAxis::columns;
}

// One number stands for both the rows and the columns.
std::pair<Index, Index> pair_in(const char* field, const FileNumbers& numbers, Index most) {
  if (numbers.empty() || numbers.size() > 2)
    throw BadInput("it needs a `{}`, such as 3 or [1, 7]", field);
  return {field_within(field, numbers[0], most), field_within(field, *numbers.rbegin(), most)};
}

Shape shape_of(std::vector<Index> sizes) {
  if (sizes.empty() || sizes.size() > 3)
    throw BadInput("it needs a `shape` of one to three sizes: channels, rows and columns");
  sizes.resize(3, 1);
  return {1, sizes[0], sizes[1], sizes[2]};
}

Shape shape_in(const FileNumbers& sizes) {
  for (const Index size : sizes) field_within("shape", size, kMaxLayerWidth);
  return shape_of({sizes.begin(), sizes.end()});
}

// The window's two axes come from the builder one at a time, since each has its own stride.
template <class Message>
Window window_in(const Message& op, std::pair<Index, Index> dilation, const LayerContext& context) {
  constexpr bool kStridesBySize = std::is_same_v<Message, file::Pool>;
  if (op.has_stride() && op.strides_size() > 0) throw BadInput("give `stride` or `strides`");
  if (op.has_padding() && op.pads_size() > 0) throw BadInput("give `padding` or `pads`");
  const auto [rows, columns] = pair_in("size", op.size(), kMaxWindow);
  const Index stride =
      kStridesBySize && !op.has_stride() ? rows : field_within("stride", op.stride(), kMaxWindow);
  const auto strides = op.strides_size() > 0 ? pair_in("strides", op.strides(), kMaxWindow)
                                             : std::pair(stride, stride);
  const Padding padding = op.padding() == file::SAME    ? Padding::same
                          : op.padding() == file::VALID ? Padding::valid
                                                        : Padding::symmetric;
  const auto with = [&, size = std::pair(rows, columns)](Index step, Index spacing) {
    return context.net.window(context.input, {size.first, size.second, step, padding, spacing});
  };
  Window window{with(strides.first, dilation.first).rows,
                with(strides.second, dilation.second).columns};
  if (op.pads_size() == 0) return window;
  const auto fits = [](Index pad) { return pad >= 0 && pad <= kMaxWindow; };
  if (op.pads_size() != 4 || !std::ranges::all_of(op.pads(), fits))
    throw BadInput("`pads` must be [top, left, bottom, right], each from 0 to {}", kMaxWindow);
  window.rows.pad_before = op.pads(0);
  window.columns.pad_before = op.pads(1);
  window.rows.pad_after = op.pads(2);
  window.columns.pad_after = op.pads(3);
  return window;
}

// This gives the output channels of a layer in which each of them has `fan_in` weights.
Index width_of(const char* field, Index given, Index fan_in, const LayerContext& context) {
  const Index width =
      context.is_head ? context.net.options().classes : field_within(field, given, kMaxLayerWidth);
  if (static_cast<double>(width) * static_cast<double>(fan_in) > kMaxTensorValues)
    throw BadInput("it would have {} x {} weights, and the limit is 2^33", width, fan_in);
  return width;
}

// Each op has one `read`, which the tag selects.
template <class AnOp>
struct As {};

Conv read(As<Conv> /*tag*/, const Layer& layer, const LayerContext& context) {
  const file::Conv& op = layer.conv();
  const auto dilation = op.dilation_size() > 0 ? pair_in("dilation", op.dilation(), kMaxWindow)
                                               : std::pair<Index, Index>(1, 1);
  const Window window = window_in(op, dilation, context);
  const Index groups = field_within("groups", op.groups(), kMaxLayerWidth);
  const Index fan_in = context.shape().c / groups * window.cells();
  return {width_of("filters", op.filters(), fan_in, context), window, groups, op.bias()};
}

Dense read(As<Dense> /*tag*/, const Layer& layer, const LayerContext& context) {
  const file::Dense& op = layer.dense();
  return {.units = width_of("units", op.units(), context.shape().sample_size(), context),
          .bias = op.bias()};
}

TokenDense read(As<TokenDense> /*tag*/, const Layer& layer, const LayerContext& context) {
  const file::Dense& op = layer.token_dense();
  return {width_of("units", op.units(), context.shape().c, context), op.bias()};
}

BatchNorm read(As<BatchNorm> /*tag*/, const Layer& layer, const LayerContext& /*context*/) {
  return {.epsilon = epsilon_of(layer.batch_norm().epsilon())};
}

LayerNorm read(As<LayerNorm> /*tag*/, const Layer& layer, const LayerContext& /*context*/) {
  return {epsilon_of(layer.layer_norm().epsilon())};
}

Attention read(As<Attention> /*tag*/, const Layer& layer, const LayerContext& /*context*/) {
  const file::Attention& op = layer.attention();
  if (op.has_scale() && finite("scale", op.scale()) <= 0) throw BadInput("`scale` must be above 0");
  return {field_within("heads", op.heads(), kMaxLayerWidth), op.scale()};
}

Pool read(As<Pool> /*tag*/, const Layer& layer, const LayerContext& context) {
  if (layer.has_global_average())
    return {Pool::Kind::average, {{context.shape().h}, {context.shape().w}}};
  const file::Pool& op = layer.has_max_pool() ? layer.max_pool() : layer.average_pool();
  return {layer.has_max_pool() ? Pool::Kind::max : Pool::Kind::average,
          window_in(op, {1, 1}, context), op.ceil_mode()};
}

Mean read(As<Mean> /*tag*/, const Layer& /*layer*/, const LayerContext& /*context*/) { return {}; }

Resize read(As<Resize> /*tag*/, const Layer& layer, const LayerContext& /*context*/) {
  const auto [rows, columns] = pair_in("size", layer.resize().size(), kMaxLayerWidth);
  return {rows, columns, layer.resize().antialias()};
}

Dropout read(As<Dropout> /*tag*/, const Layer& layer, const LayerContext& /*context*/) {
  return {rate_of(layer.dropout().rate())};
}

DropPath read(As<DropPath> /*tag*/, const Layer& layer, const LayerContext& context) {
  const file::DropPath& op = layer.drop_path();
  return {op.has_rate() ? rate_of(op.rate()) : context.drop_path_rate};
}

Relu read(As<Relu> /*tag*/, const Layer& layer, const LayerContext& /*context*/) {
  if (!(layer.relu().ceiling() > 0)) throw BadInput("`ceiling` must be above 0");
  return {layer.relu().ceiling()};
}

Activation read(As<Activation> /*tag*/, const Layer& layer, const LayerContext& /*context*/) {
  using Kind = Activation::Kind;
  if (layer.has_gelu()) return {Kind::gelu};
  if (layer.has_silu()) return {Kind::silu};
  if (layer.has_sigmoid()) return {Kind::sigmoid};
  if (layer.has_hard_sigmoid()) return {Kind::hard_sigmoid};
  ensure(layer.has_hard_swish(), "every activation layer has its kind");
  return {Kind::hard_swish};
}

Scale read(As<Scale> /*tag*/, const Layer& layer, const LayerContext& /*context*/) {
  return {finite("factor", layer.scale().factor()), finite("offset", layer.scale().offset())};
}

Add read(As<Add> /*tag*/, const Layer& /*layer*/, const LayerContext& /*context*/) { return {}; }

Multiply read(As<Multiply> /*tag*/, const Layer& /*layer*/, const LayerContext& /*context*/) {
  return {};
}

Concat read(As<Concat> /*tag*/, const Layer& layer, const LayerContext& /*context*/) {
  return {axis_of(layer.concat().axis())};
}

Learned read(As<Learned> /*tag*/, const Layer& layer, const LayerContext& /*context*/) {
  if (layer.has_constant())
    return {shape_in(layer.constant().shape()), layer.constant().channels_last()};
  return {shape_in(layer.parameter().shape()), layer.parameter().channels_last()};
}

Reshape read(As<Reshape> /*tag*/, const Layer& layer, const LayerContext& context) {
  return {shape_of(sizes_holding(context.shape().sample_size(), "shape", layer.reshape().shape()))};
}

Transpose read(As<Transpose> /*tag*/, const Layer& layer, const LayerContext& context) {
  const file::Transpose& op = layer.transpose();
  const Shape input = context.shape();
  const std::vector<Index> dims = op.dims_size() > 0
                                      ? sizes_holding(input.sample_size(), "dims", op.dims())
                                      : std::vector{input.c, input.h, input.w};
  const std::vector<Index> order(op.order().begin(), op.order().end());
  const auto is_axis = [&](Index axis) { return axis >= 0 && axis < std::ssize(dims); };
  if (order.size() != dims.size() || !std::ranges::all_of(order, is_axis))
    throw BadInput("`order` must name each axis from 0 to {} once", dims.size() - 1);
  if (op.shape_size() > 0)
    return {dims, order, shape_of(sizes_holding(input.sample_size(), "shape", op.shape()))};
  std::vector<Index> permuted;
  permuted.reserve(order.size());
  for (const Index axis : order) permuted.push_back(dims[axis]);
  return {dims, order, shape_of(permuted)};
}

Slice read(As<Slice> /*tag*/, const Layer& layer, const LayerContext& context) {
  const file::Slice& op = layer.slice();
  const Shape input = context.shape();
  const Index length = op.axis() == file::CHANNELS ? input.c
                       : op.axis() == file::ROWS   ? input.h
                                                   : input.w;
  const auto position = [&](Index given) { return given < 0 ? length + given : given; };
  return {axis_of(op.axis()),
          {position(op.begin()), op.has_end() ? position(op.end()) : length},
          field_within("step", op.step(), kMaxLayerWidth)};
}

// A file does not list the loss, which the builder appends.
template <class AnOp>
concept HasLayerForm = std::is_same_v<AnOp, SoftmaxCrossEntropy> ||
    std::is_same_v<AnOp, ElementwiseLoss> ||
    requires(const Layer& layer, const LayerContext& context) {
  read(As<AnOp>(), layer, context);
};

template <class... Ops>
constexpr bool all_have_layer_forms(As<std::variant<Ops...>> /*tag*/) {
  return (HasLayerForm<Ops> && ...);
}
static_assert(all_have_layer_forms(As<Op>()), "every op needs a `read`, and a layer in op_of");

}  // namespace

Op op_of(const Layer& layer, const LayerContext& context) {
  const auto as = [&]<class AnOp>(As<AnOp> tag) -> Op { return read(tag, layer, context); };
  // clang-format off
  switch (layer.op_case()) {
    case Layer::kConv: return as(As<Conv>());
    case Layer::kDense: return as(As<Dense>());
    case Layer::kTokenDense: return as(As<TokenDense>());
    case Layer::kBatchNorm: return as(As<BatchNorm>());
    case Layer::kLayerNorm: return as(As<LayerNorm>());
    case Layer::kAttention: return as(As<Attention>());
    case Layer::kMaxPool:
    case Layer::kAveragePool:
    case Layer::kGlobalAverage: return as(As<Pool>());
    case Layer::kMean: return as(As<Mean>());
    case Layer::kResize: return as(As<Resize>());
    case Layer::kDropout: return as(As<Dropout>());
    case Layer::kDropPath: return as(As<DropPath>());
    case Layer::kRelu: return as(As<Relu>());
    case Layer::kGelu:
    case Layer::kSilu:
    case Layer::kSigmoid:
    case Layer::kHardSigmoid:
    case Layer::kHardSwish: return as(As<Activation>());
    case Layer::kScale: return as(As<Scale>());
    case Layer::kAdd: return as(As<Add>());
    case Layer::kMultiply: return as(As<Multiply>());
    case Layer::kConcat: return as(As<Concat>());
    case Layer::kParameter:
    case Layer::kConstant: return as(As<Learned>());
    case Layer::kReshape: return as(As<Reshape>());
    case Layer::kTranspose: return as(As<Transpose>());
    case Layer::kSlice: return as(As<Slice>());
    case Layer::OP_NOT_SET: break;
  }
  // clang-format on
  throw BadInput("it needs a kind, such as `conv {{ ... }}` or `relu {{}}`");
}

Index field_within(const char* field, Index value, Index most) {
  if (value < 1 || value > most)
    throw BadInput("`{}` must be from 1 to {}, not {}", field, most, value);
  return value;
}

std::vector<Index> sizes_holding(Index total, const char* field, const FileNumbers& sizes) {
  if (sizes.empty() || sizes.size() > StridedView::kMaxAxes)
    throw BadInput("`{}` needs from 1 to {} sizes", field, StridedView::kMaxAxes);
  std::vector<Index> result(sizes.begin(), sizes.end());
  const auto open = std::ranges::find(result, -1);
  Index rest = total;  // Division cannot overflow, whatever the sizes are.
  for (auto size = result.begin(); size != result.end(); ++size) {
    if (size != open) rest = *size > 0 && rest % *size == 0 ? rest / *size : 0;
  }
  if (rest == 0 || (open == result.end() && rest != 1))
    throw BadInput("`{}: [{}]` does not hold {} values", field, join(result, ", "), total);
  if (open != result.end()) *open = rest;
  return result;
}

}  // namespace trainerd::inline models
