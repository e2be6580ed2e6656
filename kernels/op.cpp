#include "kernels/op.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

#include "base/error.h"

namespace trainerd::inline kernels {
namespace {

using Role = ParameterRole;
using Start = ParameterSpec::Start;

std::string text_of(Shape shape) { return fmt::format("{}x{}x{}", shape.c, shape.h, shape.w); }

void expect_inputs(Shapes inputs, std::size_t count) {
  if (inputs.size() == count) return;
  throw BadInput("it takes {}, not {}", std::array{"no input", "one input", "two inputs"}.at(count),
                 inputs.size());
}

Shape only(Shapes inputs) {
  expect_inputs(inputs, 1);
  return inputs[0];
}

Index output_length(const WindowAxis& axis, Index length, bool ceil_mode) {
  if (axis.size < 1 || axis.stride < 1) throw BadInput("size and stride must be positive");
  if (axis.dilation < 1) throw BadInput("the dilation must be positive");
  if (std::min(axis.pad_before, axis.pad_after) < 0) throw BadInput("padding cannot be negative");
  const Index padded = length + axis.pad_before + axis.pad_after;
  const Index travel = padded - axis.span() + (ceil_mode ? axis.stride - 1 : 0);
  if (travel < 0)
    throw BadInput("the kernel size {} exceeds the padded input size {}", axis.span(), padded);
  const Index count = travel / axis.stride + 1;
  // As in PyTorch, ceil_mode must not add a window that starts past the input.
  return ceil_mode && axis.start(count - 1) >= length ? count - 1 : count;
}

Shape window_output(const Window& window, Shape input, Index channels, bool ceil_mode) {
  return {input.n, channels, output_length(window.rows, input.h, ceil_mode),
          output_length(window.columns, input.w, ceil_mode)};
}

// This describes a layer that multiplies each output pixel's inputs by a weight of `dims`.
OpInfo weighted(const char* kind, Shape output, std::vector<Index> dims, bool bias) {
  OpInfo info{.kind = kind, .output = output, .may_skip_input_gradient = true};
  info.parameters.push_back({".weight", std::move(dims), Role::weight, Start::weight});
  if (bias) info.parameters.push_back({".bias", {output.c}, Role::weight, Start::bias});
  info.multiply_adds = info.parameters[0].size() * output.n * output.pixels();
  return info;
}

Shape broadcast(Shapes inputs, const char* verb, const char* preposition) {
  expect_inputs(inputs, 2);
  if (inputs[1] == inputs[0] || inputs[1] == Shape{inputs[0].n, inputs[0].c}) return inputs[0];
  throw BadInput("cannot {} {} {} {}", verb, text_of(inputs[1]), preposition, text_of(inputs[0]));
}

Shape reshaped(Shape input, Shape wanted) {
  // Doubles cannot overflow, whatever sizes a file asks for.
  const double size =
      static_cast<double>(wanted.c) * static_cast<double>(wanted.h) * static_cast<double>(wanted.w);
  if (std::min({wanted.c, wanted.h, wanted.w}) < 1 ||
      size != static_cast<double>(input.sample_size())) {
    throw BadInput("cannot reshape {} to {}", text_of(input), text_of(wanted));
  }
  return wanted.with_samples(input.n);
}

Index& length_along(SampleAxis axis, Shape& shape) {
  return axis == SampleAxis::channels ? shape.c : axis == SampleAxis::rows ? shape.h : shape.w;
}

}  // namespace

Index ParameterSpec::size() const {
  return std::accumulate(dims.begin(), dims.end(), Index{1}, std::multiplies<>());
}

OpInfo Conv::describe(Shapes inputs) const {
  const Shape input = only(inputs);
  if (groups < 1 || input.c % groups != 0 || filters % groups != 0) {
    throw BadInput("{} channels and {} filters do not split into {} groups", input.c, filters,
                   groups);
  }
  return weighted("conv", window_output(window, input, filters, false),
                  {filters, input.c / groups, window.rows.size, window.columns.size}, bias);
}

OpInfo Dense::describe(Shapes inputs) const {
  const Shape input = only(inputs);
  return weighted("dense", {input.n, units}, {units, input.sample_size()}, bias);
}

OpInfo TokenDense::describe(Shapes inputs) const {
  const Shape input = only(inputs);
  return weighted("token dense", input.with_channels(units), {units, input.c}, bias);
}

OpInfo BatchNorm::describe(Shapes inputs) const {
  expect_inputs(inputs, add ? 2 : 1);
  const Shape input = inputs[0];
  if (inputs.back() != input)
    throw BadInput("cannot add {} to {}", text_of(inputs.back()), text_of(input));
  return {"batch norm",
          input,
          {{".weight", {input.c}, learn_scale ? Role::undecayed : Role::constant, Start::one},
           {".bias", {input.c}, Role::undecayed, Start::zero},
           {".running_mean", {input.c}, Role::statistic, Start::zero},
           {".running_var", {input.c}, Role::statistic, Start::one}}};
}

OpInfo LayerNorm::describe(Shapes inputs) const {
  const Shape input = only(inputs);
  return {"layer norm",
          input,
          {{".weight", {input.c}, Role::undecayed, Start::one},
           {".bias", {input.c}, Role::undecayed, Start::zero}}};
}

OpInfo Attention::describe(Shapes inputs) const {
  const bool is_packed = inputs.size() == 1;
  if (!is_packed && inputs.size() != 3)
    throw BadInput("it takes one input or three, not {}", inputs.size());
  const Shape queries = inputs[0];
  if (is_packed && queries.c % 3 != 0)
    throw BadInput("{} channels do not split into queries, keys and values", queries.c);
  if (!is_packed && (inputs[1] != inputs[2] || inputs[1].c != queries.c)) {
    throw BadInput("the queries ({}), keys ({}) and values ({}) do not fit each other",
                   text_of(queries), text_of(inputs[1]), text_of(inputs[2]));
  }
  const Shape output = queries.with_channels(is_packed ? queries.c / 3 : queries.c);
  if (heads < 1 || output.c % heads != 0)
    throw BadInput("{} channels do not split into {} heads", output.c, heads);
  return {.kind = "attention",
          .output = output,
          .multiply_adds = 2 * output.size() * inputs.back().pixels()};
}

float Attention::scale_for(Shape output) const {
  const Index head_width = output.c / heads;
  return scale != 0 ? scale : static_cast<float>(1 / std::sqrt(static_cast<double>(head_width)));
}

Attention::Part Attention::part(Shapes inputs, std::size_t which) {
  if (inputs.size() > 1) return {which, 0};
  return {0, static_cast<Index>(which) * inputs[0].c / 3};
}

OpInfo Pool::describe(Shapes inputs) const {
  if (window.is_dilated()) throw BadInput("a pool cannot be dilated");
  for (const WindowAxis& axis : {window.rows, window.columns}) {
    if (std::max(axis.pad_before, axis.pad_after) >= axis.size) {
      throw BadInput("a pool's padding must be smaller than its kernel size, {}", axis.size);
    }
  }
  const Shape input = only(inputs);
  return {kind == Kind::max ? "max pool" : "average pool",
          window_output(window, input, input.c, ceil_mode)};
}

OpInfo Mean::describe(Shapes inputs) const {
  const Shape input = only(inputs);
  return {"mean", {input.n, input.c}};
}

OpInfo Resize::describe(Shapes inputs) const {
  constexpr Index kMaxSide = 4096;  // Kernels hold a weight for each pair of positions on an axis.
  const Shape input = only(inputs);
  if (std::min(rows, columns) < 1 || std::max({rows, columns, input.h, input.w}) > kMaxSide)
    throw BadInput("it resizes only between sides of 1 to {} pixels", kMaxSide);
  return {"resize", {input.n, input.c, rows, columns}};
}

OpInfo Dropout::describe(Shapes inputs) const {
  return {.kind = "dropout", .output = only(inputs), .trains_when_frozen = true};
}

OpInfo DropPath::describe(Shapes inputs) const {
  if (!(rate >= 0 && rate < 1)) throw BadInput("the rate must be at least 0 and below 1");
  return {.kind = "drop path", .output = only(inputs), .trains_when_frozen = true};
}

OpInfo Relu::describe(Shapes inputs) const { return {"relu", only(inputs)}; }

OpInfo Activation::describe(Shapes inputs) const {
  constexpr std::array kNames{"gelu", "silu", "sigmoid", "hard sigmoid", "hard swish"};
  return {kNames.at(static_cast<std::size_t>(kind)), only(inputs)};
}

OpInfo Scale::describe(Shapes inputs) const { return {"scale", only(inputs)}; }

OpInfo Add::describe(Shapes inputs) const { return {"add", broadcast(inputs, "add", "to")}; }

OpInfo Multiply::describe(Shapes inputs) const {
  return {"multiply", broadcast(inputs, "multiply", "with")};
}

OpInfo Concat::describe(Shapes inputs) const {
  if (inputs.size() < 2) throw BadInput("it needs two inputs or more");
  if (axis == SampleAxis::columns) throw BadInput("it joins only channels or rows");
  Shape output = inputs[0];
  for (Shape other : inputs.subspan(1)) {
    if (axis == SampleAxis::channels && (other.h != output.h || other.w != output.w))
      throw BadInput("cannot concatenate {}x{} with {}x{}", other.h, other.w, output.h, output.w);
    if (axis == SampleAxis::rows && (other.c != output.c || other.w != output.w))
      throw BadInput("cannot append the rows of {} to {}", text_of(other), text_of(output));
    length_along(axis, output) += length_along(axis, other);
  }
  return {"concat", output};
}

OpInfo Learned::describe(Shapes inputs) const {
  expect_inputs(inputs, 0);
  if (std::min({shape.c, shape.h, shape.w}) < 1) throw BadInput("its sizes must be positive");
  std::vector<Index> dims{shape.c, shape.h, shape.w};
  if (channels_last) dims = {shape.h, shape.w, shape.c};
  return {"parameter", shape, {{"", std::move(dims), Role::undecayed, Start::weight}}};
}

OpInfo Reshape::describe(Shapes inputs) const { return {"reshape", reshaped(only(inputs), shape)}; }

StridedView Reshape::view(Shape input) const { return {0, 1, {{input.sample_size(), 1}}}; }

OpInfo Transpose::describe(Shapes inputs) const {
  const Shape input = only(inputs);
  std::vector<Index> axes(dims.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (dims.size() > StridedView::kMaxAxes || !std::ranges::is_permutation(order, axes))
    throw BadInput("its order must name each of up to {} axes once", StridedView::kMaxAxes);
  double size = 1;
  for (const Index length : dims) size *= static_cast<double>(std::max<Index>(length, 0));
  if (size != static_cast<double>(input.sample_size()))
    throw BadInput("its axes do not hold the values of {}", text_of(input));
  return {"transpose", reshaped(input, shape)};
}

StridedView Transpose::view(Shape /*input*/) const {
  StridedView view;
  for (const Index axis : order) {
    const Index stride =
        std::accumulate(dims.begin() + axis + 1, dims.end(), Index{1}, std::multiplies<>());
    view.axes[view.rank++] = {dims[axis], stride};
  }
  return view;
}

OpInfo Slice::describe(Shapes inputs) const {
  Shape output = only(inputs);
  Index& length = length_along(axis, output);
  if (range.begin < 0 || range.end <= range.begin || range.end > length || step < 1) {
    throw BadInput("cannot take {}:{}:{} of {} positions", range.begin, range.end, step, length);
  }
  length = (range.size() - 1) / step + 1;
  return {"slice", output};
}

StridedView Slice::view(Shape input) const {
  const Shape output = describe({&input, 1}).output;
  StridedView view{0, 3, {{output.c, input.pixels()}, {output.h, input.w}, {output.w, 1}}};
  StridedView::Axis& sliced = view.axes[static_cast<int>(axis)];
  view.offset = range.begin * sliced.stride;
  if (sliced.size > 1) sliced.stride *= step;
  return view;
}

OpInfo SoftmaxCrossEntropy::describe(Shapes inputs) const {
  const Shape input = only(inputs);
  if (input.pixels() != 1) throw BadInput("the logits must be a vector");
  return {.kind = "loss", .output = {input.n}, .element_type = ElementType::fp32};
}

OpInfo ElementwiseLoss::describe(Shapes inputs) const {
  return SoftmaxCrossEntropy().describe(inputs);
}

OpInfo describe(const Op& op, Shapes inputs) {
  return std::visit([&](const auto& any) { return any.describe(inputs); }, op);
}

std::optional<std::string> why_pool_is_too_large(const Op& op) {
  const auto* pool = std::get_if<Pool>(&op);
  if (pool == nullptr || pool->kind != Pool::Kind::max || pool->window.cells() <= 256) return {};
  return fmt::format("a max pool may cover 256 pixels at most, not {}", pool->window.cells());
}

}  // namespace trainerd::inline kernels
