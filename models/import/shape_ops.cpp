// These ops move values without changing them. Each serves both constants and views.

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "models/import/ops.h"

namespace trainerd::importer {
namespace {

Index size_between(const Dims& dims, Index begin, Index end) {
  return size_of({dims.begin() + begin, dims.begin() + end});
}

Dims with_dim(Dims dims, Index axis, Index size) {
  dims[axis] = size;
  return dims;
}

// This stands for `count` positions along an axis.
struct Steps {
  Index first;
  Index count;
  Index step = 1;
};

// Returns the layer that keeps these positions of a stored factor.
LayerId slice_layer(LayerGraph& layers, LayerId input, Factor along, Steps steps) {
  const Shape shape = layers[input].shape;
  const Index span = along.size * along.stride;
  const Index end = steps.first + (steps.count - 1) * steps.step + 1;
  const std::array<Factor, 3> own{{{shape.c, shape.pixels()}, {shape.h, shape.w}, {shape.w, 1}}};
  for (const SampleAxis axis : {SampleAxis::channels, SampleAxis::rows, SampleAxis::columns}) {
    const auto [length, stride] = own[static_cast<int>(axis)];
    const Index unit = along.stride / stride;
    if (span == length * stride && along.stride % stride == 0 && (unit == 1 || steps.step == 1))
      return layers.add(Slice{axis, {steps.first * unit, end * unit}, steps.step}, {input});
  }
  const Index size = shape.sample_size();
  const LayerId as_rows =
      layers.arrange(input, {{size, 1}}, {1, size / span, along.size, along.stride});
  return layers.add(Slice{SampleAxis::rows, {steps.first, end}, steps.step}, {as_rows});
}

Tensor slice(const Call& call, const Tensor& tensor, Index axis, Steps steps) {
  const Dims dims = dims_of(tensor);
  if (steps.count <= 1) steps.step = 1;
  if (steps.count == 0) return Constant::filled(with_dim(dims, axis, 0), 0);
  if (const auto* constant = std::get_if<Constant>(&tensor)) {
    Dims strides = strides_of(dims);
    const Index offset = steps.first * strides[axis];
    strides[axis] *= steps.step;
    return constant->strided(with_dim(dims, axis, steps.count), strides, offset);
  }
  if (steps.step < 0) throw BadInput("trainerd cannot reverse an axis");
  if (steps.count == dims[axis]) return tensor;
  View view = std::get<View>(tensor);
  if (has_batch(view.axes[axis])) refuse_mixed_samples();
  if (merged(view.axes[axis]).size() > 1) view = call.layers.in_own_order(view);
  const Factor along = merged(view.axes[axis])[0];
  view.axes[axis] = factor(steps.count, along.stride);
  if (along.is_repeated()) return view;
  for (Factors& other : view.axes) {
    for (Factor& one : other) {
      if (one.stride > along.stride) one.stride = one.stride / along.size * steps.count;
    }
  }
  return view.of(slice_layer(call.layers, view.layer, along, steps));
}

Constant concat_constants(const Sequence& parts, Index axis, const Dims& dims) {
  std::vector<double> values;
  const Index outer = size_of(dims) == 0 ? 0 : size_between(dims, 0, axis);
  for (Index row = 0; row < outer; ++row) {
    for (const Tensor& part : parts) {
      const std::vector<double>& own = std::get<Constant>(part).values();
      const Index length = std::ssize(own) / outer;
      values.insert(values.end(), own.begin() + row * length, own.begin() + (row + 1) * length);
    }
  }
  return {dims, std::get<Constant>(parts[0]).kind(), [&](Index index) { return values[index]; }};
}

// The result has its axes in the order in which the longest part holds them, so that this part
// needs no copy.
View concat_views(LayerGraph& layers, const std::vector<View>& parts, Index axis,
                  const Dims& dims) {
  const View& longest = *std::ranges::max_element(parts, {}, [&](const View& part) {
    return std::pair(layers[part.layer].reads_images, product(part.axes[axis]));
  });
  std::vector<BatchPlace> places;
  for (Index other = 0; other < longest.rank(); ++other) {
    std::vector<Factors> meeting;
    meeting.reserve(parts.size());
    for (const View& part : parts) meeting.push_back(part.axes[other]);
    if (other == axis && std::ranges::any_of(meeting, has_batch)) refuse_mixed_samples();
    places.emplace_back(other == axis ? std::vector<Factors>{factor(dims[axis], 1)} : meeting);
  }
  Dims order(longest.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](Index one) {
    const Factors stored = in_stored_order(longest.axes[one]);
    return stored.empty() ? layers[longest.layer].shape.sample_size() : stored[0].stride;
  });

  View result{0, std::vector<Factors>(order.size())};
  Index size = 1;
  Index inner = 1;
  for (auto one = order.rbegin(); one != order.rend(); ++one) {
    if (*one == axis) inner = size;
    result.axes[*one] = places[*one].with_batch(size);
    size *= places[*one].sample_size();
  }
  const Index outer = size / inner / dims[axis];
  const Index own_pixels = layers[longest.layer].shape.pixels();
  const Index pixels = inner % own_pixels == 0 ? own_pixels : inner;
  std::vector<LayerId> inputs;
  for (const View& part : parts) {
    Factors factors;
    for (const Index one : order)
      factors =
          factors + (one == axis ? part.axes[one] : places[one].without_batch(part.axes[one]));
    const Index length = product(part.axes[axis]);
    const Shape shape = outer > 1
                            ? Shape{1, outer, length, inner}
                            : layers.shape_like(longest.layer, length * inner / pixels, pixels);
    inputs.push_back(layers.arrange(part.layer, factors, shape));
  }
  return result.of(layers.add(Concat{outer > 1 ? SampleAxis::rows : SampleAxis::channels}, inputs));
}

Tensor concat(const Call& call, Sequence parts, Index given_axis) {
  if (parts.empty()) throw BadInput("it has nothing to join");
  const Tensor first = parts[0];
  std::erase_if(parts, [](const Tensor& part) { return size_of(dims_of(part)) == 0; });
  if (parts.size() <= 1) return parts.empty() ? first : parts[0];
  const Index axis = axis_among(std::ssize(dims_of(parts[0])), given_axis);
  Dims dims = with_dim(dims_of(parts[0]), axis, 0);
  for (const Tensor& part : parts) {
    const Dims own = dims_of(part);
    if (own.size() != dims.size() || with_dim(own, axis, dims[axis]) != dims)
      throw BadInput("it cannot join {} and {}", text_of(dims_of(parts[0])), text_of(own));
    dims[axis] += own[axis];
  }
  size_of(dims);
  if (std::ranges::all_of(parts,
                          [](const Tensor& t) { return std::holds_alternative<Constant>(t); }))
    return concat_constants(parts, axis, dims);
  std::vector<View> views;
  for (const Tensor& part : parts) views.push_back(call.view_of(part));
  return concat_views(call.layers, views, axis, dims);
}

Tensor expand(const Tensor& tensor, const Dims& wanted) {
  const Dims dims = broadcast(dims_of(tensor), wanted);
  if (size_of(dims) == 0) return Constant::filled(dims, 0);
  return std::visit([&](const auto& any) -> Tensor { return any.expanded(dims); }, tensor);
}

Tensor with_new_axis(const Call& call, const Tensor& tensor, Index axis) {
  Dims dims = dims_of(tensor);
  dims.insert(dims.begin() + axis_among(std::ssize(dims) + 1, axis), 1);
  return reshape(call, tensor, dims);
}

Tensor without_axis(const Call& call, const Tensor& tensor, Index axis) {
  Dims dims = dims_of(tensor);
  dims.erase(dims.begin() + axis);
  return reshape(call, tensor, dims);
}

// This checks a list of axes, and sorts it.
Dims axes_among(Index rank, Dims axes) {
  for (Index& axis : axes) axis = axis_among(rank, axis);
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end()) throw BadInput("it names an axis twice");
  return axes;
}

Operand reshape_op(const Call& call) {
  const Dims before = call.dims(0);
  Dims dims = call.constant(1).integers();
  for (std::size_t axis = 0; axis < std::min(dims.size(), before.size()); ++axis) {
    if (dims[axis] == 0 && call.node.integer("allowzero", 0) == 0) dims[axis] = before[axis];
  }
  if (const auto open = std::ranges::find(dims, -1); open != dims.end()) {
    *open = 1;
    *open = size_of(before) / std::max<Index>(size_of(dims), 1);
  }
  return operand_of(reshape(call, call.tensor(0), dims));
}

Operand flatten(const Call& call) {
  const Dims dims = call.dims(0);
  const Index rank = std::ssize(dims);
  const Index given = call.node.integer("axis", 1);
  const Index axis = given == rank ? rank : axis_among(rank, given);
  return operand_of(
      reshape(call, call.tensor(0), {size_between(dims, 0, axis), size_between(dims, axis, rank)}));
}

Operand squeeze(const Call& call) {
  Dims dims = call.dims(0);
  const Dims axes = axes_among(std::ssize(dims), call.integers(1, "axes"));
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) dims.erase(dims.begin() + *axis);
  if (axes.empty()) std::erase(dims, 1);
  return operand_of(reshape(call, call.tensor(0), dims));
}

Operand unsqueeze(const Call& call) {
  Tensor tensor = call.tensor(0);
  const Dims axes = call.integers(1, "axes");
  for (const Index axis : axes_among(std::ssize(call.dims(0)) + std::ssize(axes), axes))
    tensor = with_new_axis(call, tensor, axis);
  return operand_of(tensor);
}

template <class Item>
std::vector<Item> permuted(const std::vector<Item>& items, const Dims& order) {
  std::vector<Item> result;
  for (const Index index : order) result.push_back(items[index]);
  return result;
}

Operand transpose(const Call& call) {
  const Dims dims = call.dims(0);
  Dims reversed(dims.size());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  const Dims order = call.node.integers("perm", reversed);
  if (order.size() != dims.size() || !std::ranges::is_permutation(order, reversed))
    throw BadInput("{} is not an order of the axes of {}", text_of(order), text_of(dims));
  if (const auto* constant = call.get<Constant>(0))
    return constant->strided(permuted(dims, order), permuted(strides_of(dims), order));
  const View view = call.view(0);
  return View{view.layer, permuted(view.axes, order)};
}

Operand tile(const Call& call) {
  Tensor tensor = call.tensor(0);
  const Dims repeats = call.constant(1).integers();
  if (repeats.size() != call.dims(0).size()) throw BadInput("it needs a count for each axis");
  for (Index axis = 0; axis < std::ssize(repeats); ++axis) {
    const Dims dims = dims_of(tensor);
    const Dims apart{size_between(dims, 0, axis), 1, size_between(dims, axis, std::ssize(dims))};
    tensor = expand(reshape(call, tensor, apart), with_dim(apart, 1, repeats[axis]));
    tensor = reshape(call, tensor, with_dim(dims, axis, size_of({dims[axis], repeats[axis]})));
  }
  return operand_of(tensor);
}

// The bounds have Python's meaning.
Steps steps_between(Index length, Index begin, Index end, Index step) {
  if (step == 0) throw BadInput("its step is 0");
  const Index shift = step < 0 ? 1 : 0;
  const auto position = [&](Index given) {
    return std::clamp(given < 0 ? given + length : given, -shift, length - shift);
  };
  const Index distance = (position(end) - position(begin)) * (step < 0 ? -1 : 1);
  return {position(begin), ceil_div(std::max<Index>(distance, 0), std::abs(step)), step};
}

Operand slice_op(const Call& call) {
  Tensor tensor = call.tensor(0);
  const Dims starts = call.integers(1, "starts");
  const Dims ends = call.integers(2, "ends");
  Dims axes = call.integers(3, "axes");
  Dims steps = call.integers(4, "steps");
  if (steps.empty()) steps.assign(starts.size(), 1);
  if (axes.empty()) {
    axes.resize(starts.size());
    std::iota(axes.begin(), axes.end(), 0);
  }
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size())
    throw BadInput("its starts, ends, axes and steps differ in length");
  const Dims dims = call.dims(0);
  axes_among(std::ssize(dims), axes);
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const Index axis = axis_among(std::ssize(dims), axes[i]);
    tensor = slice(call, tensor, axis, steps_between(dims[axis], starts[i], ends[i], steps[i]));
  }
  return operand_of(tensor);
}

Tensor take(const Call& call, const Tensor& tensor, Index axis, const Dims& indices) {
  const Index count = std::ssize(indices);
  if (const auto* constant = std::get_if<Constant>(&tensor)) {
    const Dims& dims = constant->dims();
    const Index inner = strides_of(dims)[axis];
    return Constant(with_dim(dims, axis, count), constant->kind(), [&](Index index) {
      const Index row = index / inner / count * dims[axis] + indices[index / inner % count];
      return constant->values()[row * inner + index % inner];
    });
  }
  // Each run of evenly spaced indices is a slice.
  constexpr std::size_t kMaxRuns = 64;
  Sequence runs;
  for (Index begin = 0, end = 0; begin < count; begin = end) {
    end = begin + 1;
    const Index step = end < count ? std::max<Index>(indices[end] - indices[begin], 1) : 1;
    while (end < count && indices[end] == indices[end - 1] + step) ++end;
    if (runs.size() == kMaxRuns)
      throw BadInput("trainerd gathers only indices that make up to {} even runs", kMaxRuns);
    runs.push_back(slice(call, tensor, axis, {indices[begin], end - begin, step}));
  }
  return concat(call, runs, axis);
}

Operand gather(const Call& call) {
  Dims dims = call.dims(0);
  const Index axis = axis_among(std::ssize(dims), call.node.integer("axis", 0));
  const Constant given = call.constant(1);
  Dims indices = given.integers();
  for (Index& index : indices) {
    if (index < -dims[axis] || index >= dims[axis])
      throw BadInput("the index {} is outside an axis of {}", index, dims[axis]);
    if (index < 0) index += dims[axis];
  }
  dims.insert(dims.erase(dims.begin() + axis), given.dims().begin(), given.dims().end());
  return operand_of(reshape(call, take(call, call.tensor(0), axis, indices), dims));
}

// The last piece may be short.
Dims pieces_of(Index length, Index piece_length) {
  if (piece_length < 1 || ceil_div(length, piece_length) > kMaxSequenceLength)
    throw BadInput("it may split a tensor into 1 to {} parts", kMaxSequenceLength);
  Dims sizes(length / piece_length, piece_length);
  if (length % piece_length > 0) sizes.push_back(length % piece_length);
  return sizes;
}

Operand split_op(const Call& call) {
  const Dims dims = call.dims(0);
  const Index axis = axis_among(std::ssize(dims), call.node.integer("axis", 0));
  const bool gives_sequence = call.node.op == "SplitToSequence";
  Dims sizes = call.integers(1, "split");
  const bool drops_axis = gives_sequence && sizes.empty() && call.node.integer("keepdims", 1) == 0;
  if (sizes.empty()) {
    const Index outputs = std::ssize(call.node.outputs);
    sizes = pieces_of(dims[axis], gives_sequence ? 1 : ceil_div(dims[axis], outputs));
  } else if (call.has(1) && call.dims(1).empty()) {
    sizes = pieces_of(dims[axis], sizes[0]);
  }
  Sequence parts;
  Index first = 0;
  for (const Index size : sizes) {
    if (size < 0 || size > dims[axis] - first || std::ssize(parts) == kMaxSequenceLength)
      throw BadInput("it cannot split an axis of {} into {}", dims[axis], text_of(sizes));
    const Tensor part = slice(call, call.tensor(0), axis, {first, size});
    parts.push_back(drops_axis ? without_axis(call, part, axis) : part);
    first += size;
  }
  return parts;
}

Sequence all_inputs(const Call& call) {
  Sequence parts;
  for (std::size_t slot = 0; slot < call.inputs.size(); ++slot) parts.push_back(call.tensor(slot));
  return parts;
}

Operand concat_from_sequence(const Call& call) {
  Sequence parts = call.sequence(0);
  const Index axis = call.node.integer("axis", 0);
  if (call.node.integer("new_axis", 0) != 0) {
    for (Tensor& part : parts) part = with_new_axis(call, part, axis);
  }
  return operand_of(concat(call, parts, axis));
}

// This also allows the position at the end of a sequence if `slack` is 1.
Index position_in(const Sequence& parts, double given, Index slack) {
  const Index length = std::ssize(parts);
  const Index position = to_index(given) + (given < 0 ? length : 0);
  if (position < 0 || position >= length + slack)
    throw BadInput("a sequence of {} has no position {}", length, given);
  return position;
}

Operand sequence_at(const Call& call) {
  const Sequence& parts = call.sequence(0);
  return operand_of(parts[position_in(parts, call.scalar(1), 0)]);
}

Operand sequence_insert(const Call& call) {
  Sequence parts = call.sequence(0);
  if (std::ssize(parts) == kMaxSequenceLength)
    throw BadInput("a sequence may hold {} tensors at most", kMaxSequenceLength);
  const Index position = call.has(2) ? position_in(parts, call.scalar(2), 1) : std::ssize(parts);
  parts.insert(parts.begin() + position, call.tensor(1));
  return parts;
}

Operand shape_op(const Call& call) {
  const Dims dims = call.dims(0);
  const Index rank = std::ssize(dims);
  const Steps steps =
      steps_between(rank, call.node.integer("start", 0), call.node.integer("end", rank), 1);
  return Constant::list({dims.begin() + steps.first, dims.begin() + steps.first + steps.count});
}

Operand size_op(const Call& call) { return Constant::list({size_of(call.dims(0))}).reshaped({}); }

// A cast between floating-point types changes nothing, because --precision chooses the type.
Operand cast_to(const Call& call, Constant::Kind kind) {
  const auto* constant = call.get<Constant>(0);
  if (constant != nullptr && constant->kind() != kind)
    return Constant(constant->dims(), kind, [&](Index index) { return constant->values()[index]; });
  if (constant == nullptr && kind != Constant::Kind::real)
    throw BadInput("trainerd casts activations only to floating-point types");
  return call.operand(0);
}

Operand cast(const Call& call) {
  const Index type = call.node.integer("to", 0);
  return cast_to(call, is_float_type(type)     ? Constant::Kind::real
                       : is_boolean_type(type) ? Constant::Kind::boolean
                                               : Constant::Kind::integer);
}

Operand cast_like(const Call& call) {
  const auto* other = call.get<Constant>(1);
  return cast_to(call, other == nullptr ? Constant::Kind::real : other->kind());
}

Operand pad_op(const Call& call) {
  if (call.node.text("mode", "constant") != "constant")
    throw BadInput("trainerd pads only with a constant");
  return operand_of(pad(call, call.tensor(0), pads_of(call), call.scalar(2, "value", 0)));
}

}  // namespace

BatchPlace::BatchPlace(const std::vector<Factors>& meeting) : inner(product(meeting[0])) {
  const auto is_repeated = [](const Factors& factors) {
    return std::ranges::all_of(factors, &Factor::is_repeated);
  };
  if (std::ranges::all_of(meeting, is_repeated)) {
    // Parameters that were expanded to the batch meet each other before they meet the images.
    batch = factor(std::exchange(inner, 1), Factor::kRepeated);
  }
  for (const Factors& factors : meeting) {
    const auto found = std::ranges::find_if(factors, &Factor::is_batch);
    if (found == factors.end()) continue;
    outer = product({factors.begin(), found});
    batch = {*found};
    inner = product({found + 1, factors.end()});
  }
}

Factors BatchPlace::without_batch(const Factors& factors) const {
  const auto parts = grouped(factors, {outer, product(batch), inner});
  if (!parts || std::ranges::any_of((*parts)[1], &Factor::is_stored)) refuse_mixed_samples();
  return (*parts)[0] + (*parts)[2];
}

Factors BatchPlace::with_batch(Index stride) const {
  return factor(outer, inner * stride) + batch + factor(inner, stride);
}

Tensor reshape(const Call& call, const Tensor& tensor, const Dims& dims) {
  if (size_of(dims) != size_of(dims_of(tensor)))
    throw BadInput("it cannot reshape {} to {}", text_of(dims_of(tensor)), text_of(dims));
  if (const auto* constant = std::get_if<Constant>(&tensor)) return constant->reshaped(dims);
  const View& view = std::get<View>(tensor);
  if (const auto axes = grouped(view.flat(), dims)) return View{view.layer, *axes};
  const View copy = call.layers.in_own_order(view);
  if (const auto axes = grouped(copy.flat(), dims)) return View{copy.layer, *axes};
  refuse_mixed_samples();
}

View swap_last_axes(View view) {
  if (view.rank() < 2) throw BadInput("it needs a matrix, not {}", text_of(view.dims()));
  std::swap(view.axes[view.rank() - 1], view.axes[view.rank() - 2]);
  return view;
}

Dims pads_of(const Call& call) {
  const Index rank = std::ssize(call.dims(0));
  const Dims given = call.integers(1, "pads");
  Dims axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  if (call.has(3)) axes = call.constant(3).integers();
  if (given.size() != 2 * axes.size()) throw BadInput("it needs two pads for each axis");
  Dims pads(2 * rank);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Index axis = axis_among(rank, axes[i]);
    pads[axis] = given[i];
    pads[rank + axis] = given[axes.size() + i];
  }
  return pads;
}

Tensor pad(const Call& call, Tensor tensor, const Dims& pads, double value) {
  const Index rank = std::ssize(pads) / 2;
  const View filling = call.view_of(Constant::filled({}, value));
  for (Index axis = 0; axis < rank; ++axis) {
    const Dims dims = dims_of(tensor);
    const auto margin = [&](Index width) {
      return expand(filling, with_dim(dims, axis, std::max<Index>(width, 0)));
    };
    const Index first = std::max<Index>(-pads[axis], 0);
    const Index count = dims[axis] - first + std::min<Index>(pads[rank + axis], 0);
    if (count < 1) throw BadInput("it crops all of an axis");
    const Tensor kept = slice(call, tensor, axis, {first, count});
    tensor = concat(call, {margin(pads[axis]), kept, margin(pads[rank + axis])}, axis);
  }
  return tensor;
}

const OpTable& shape_ops() {
  static const OpTable table{
      {"Cast", cast},
      {"CastLike", cast_like},
      {"Concat",
       [](const Call& call) {
         return operand_of(concat(call, all_inputs(call), call.node.integer("axis", 0)));
       }},
      {"ConcatFromSequence", concat_from_sequence},
      {"Expand",
       [](const Call& call) {
         return operand_of(expand(call.tensor(0), call.constant(1).integers()));
       }},
      {"Flatten", flatten},
      {"Gather", gather},
      {"Identity", [](const Call& call) { return call.operand(0); }},
      {"Pad", pad_op},
      {"Reshape", reshape_op},
      {"SequenceAt", sequence_at},
      {"SequenceConstruct", [](const Call& call) { return Operand(all_inputs(call)); }},
      {"SequenceEmpty", [](const Call& /*call*/) { return Operand(Sequence()); }},
      {"SequenceInsert", sequence_insert},
      {"Shape", shape_op},
      {"Size", size_op},
      {"Slice", slice_op},
      {"Split", split_op},
      {"SplitToSequence", split_op},
      {"Squeeze", squeeze},
      {"Tile", tile},
      {"Transpose", transpose},
      {"Unsqueeze", unsqueeze},
  };
  return table;
}

}  // namespace trainerd::importer
