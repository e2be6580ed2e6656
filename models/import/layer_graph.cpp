#include "models/import/layer_graph.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace trainerd::importer {
namespace {

constexpr Index kMaxSampleSize = 1 << 30;  // A count of multiply-adds then fits an Index.
constexpr Index kMaxLayersMade = 200'000;  // This counts the unused ones too.

}  // namespace

std::vector<float> StateTensor::read() const {
  std::vector<float> all = values->floats();
  if (order.empty()) return all;
  std::vector<float> chosen(product(order));
  for (Index index = 0; index < std::ssize(chosen); ++index) {
    Index source = 0;
    Index rest = index;
    for (auto one = order.rbegin(); one != order.rend(); ++one) {
      source += rest % one->size * one->stride;
      rest /= one->size;
    }
    chosen[index] = all[source];
  }
  return chosen;
}

LayerGraph::LayerGraph(Shape images) {
  layers_.push_back({.op = Scale(), .shape = images, .reads_images = true});
}

StateTensor* LayerGraph::tensor_in(LayerId id) {
  return op_of<Learned>(id) == nullptr ? nullptr : &tensors_[layers_[id].tensors[0].tensor];
}

LayerId LayerGraph::add(const Op& op, std::vector<LayerId> inputs, std::vector<TensorUse> tensors) {
  if (std::ssize(layers_) > kMaxLayersMade)
    throw BadInput("the graph is too large: it makes more than {} layers", kMaxLayersMade);
  Layer layer{.op = op, .inputs = std::move(inputs), .tensors = std::move(tensors), .node = node_};
  layer.follows_weights = !layer.inputs.empty() && !layer.tensors.empty();
  std::vector<Shape> shapes;
  for (const LayerId input : layer.inputs) {
    shapes.push_back(layers_[input].shape);
    layer.reads_images |= layers_[input].reads_images;
    layer.follows_weights |= layers_[input].follows_weights;
  }
  layer.shape = output_shape(op, shapes);
  const Index size = size_of({layer.shape.c, layer.shape.h, layer.shape.w});
  if (size == 0 || size > kMaxSampleSize)
    throw BadInput("its output must have from 1 to 2^30 values for each sample, not {}", size);
  layers_.push_back(std::move(layer));
  return std::ssize(layers_) - 1;
}

LayerId LayerGraph::add_placeholder(const char* only_within, LayerId input) {
  const LayerId id = add(Scale(), {input});
  layers_[id].only_within = only_within;
  return id;
}

View LayerGraph::add_tensor(StateTensor tensor) {
  const Index size = size_of(tensor.dims);
  if (size == 0) throw BadInput("it has an empty input");
  // The first real axis becomes the channels, so that a range of rows is a range of channels.
  const auto first = std::ranges::find_if(tensor.dims, [](Index dim) { return dim > 1; });
  const Index channels = first == tensor.dims.end() ? 1 : *first;
  tensors_.push_back(std::move(tensor));
  const Learned op{.shape = {1, channels, size / channels}, .channels_last = false};
  return View::contiguous(add(op, {}, {{std::ssize(tensors_) - 1}}), tensors_.back().dims);
}

View LayerGraph::add_constant(const Constant& constant) {
  Constant kept = constant;
  // An axis along which nothing changes is stored once. It may be the batch.
  for (std::size_t axis = 0; axis < kept.dims().size() && constant.buffer_name.empty(); ++axis) {
    Dims dims = kept.dims();
    if (dims[axis] <= 1) continue;
    dims[axis] = 1;
    Constant first = kept.strided(dims, strides_of(kept.dims()));
    if (first.expanded(kept.dims()).values() == kept.values()) kept = std::move(first);
  }
  const std::vector<float> values(kept.values().begin(), kept.values().end());
  using Role = StateTensor::Role;
  return add_tensor({constant.buffer_name, kept.dims(), OnnxTensor::of(kept.dims(), values),
                     constant.buffer_name.empty() ? Role::constant : Role::buffer})
      .expanded(constant.dims());
}

LayerId LayerGraph::arrange(LayerId layer, const Factors& order, Shape shape) {
  if (has_batch(order)) refuse_mixed_samples();
  if (std::ranges::any_of(order, &Factor::is_repeated)) return repeat(layer, order, shape);
  const Factors wanted = merged(order);
  if (wanted.size() <= 1 && layers_[layer].shape == shape) return layer;
  if (op_of<Reshape>(layer) != nullptr) return arrange(layers_[layer].inputs[0], wanted, shape);
  if (wanted.size() <= 1) return add(Reshape{shape}, {layer});
  Transpose op{.dims = {}, .order = {}, .shape = shape};
  const Factors stored = in_stored_order(wanted);
  for (const Factor& one : stored) op.dims.push_back(one.size);
  for (const Factor& one : wanted)
    op.order.push_back(std::ranges::find(stored, one) - stored.begin());
  return add(op, {layer});
}

// No op only repeats its input, but Add broadcasts a vector over the pixels of a tensor of zeros.
LayerId LayerGraph::repeat(LayerId layer, const Factors& order, Shape shape) {
  const Factors stored = in_stored_order(order);
  const Index channels = product(stored);
  const Index copies = product(order) / channels;
  const auto add_filled = [&](Shape whole, float value) {
    tensors_.push_back({"", {}, OnnxTensor::of({}, {value}), StateTensor::Role::constant});
    return add(Learned{whole, false}, {}, {{std::ssize(tensors_) - 1}});
  };
  const StateTensor* tensor = tensor_in(layer);
  if (channels == 1 && tensor != nullptr && tensor->role == StateTensor::Role::constant)
    return add_filled(shape, tensor->read()[0]);

  const LayerId vector = arrange(layer, stored, {1, channels});
  const LayerId sum = add(Add(), {add_filled({1, channels, copies}, 0), vector});
  Factors in_sum = order;
  Index stride = copies;
  for (Factor& one : in_sum) {
    if (one.is_repeated()) stride /= one.size;
    one.stride = one.is_repeated() ? stride : one.stride * copies;
  }
  return arrange(sum, in_sum, shape);
}

View LayerGraph::in_own_order(View view) {
  Factors order = view.flat();
  std::erase_if(order, [](const Factor& one) { return one.is_batch(); });
  Index stride = product(order);
  Dims sides;
  for (Factors& axis : view.axes) {
    const Index before = stride;
    for (Factor& one : axis) {
      if (!one.is_batch()) one.stride = stride /= one.size;
    }
    axis = merged(axis);
    if (stride < before) sides.push_back(before / stride);
  }
  sides.resize(2, 1);
  const Shape shape{1, sides[0], sides[1], product(order) / sides[0] / sides[1]};
  return view.of(arrange(view.layer, order, shape));
}

std::optional<TensorUse> LayerGraph::use_of(LayerId layer, const Factors& order, const Dims& dims) {
  const auto before_reshape = [&](LayerId id) {
    return op_of<Reshape>(id) == nullptr ? id : layers_[id].inputs[0];
  };
  layer = before_reshape(layer);
  std::optional<Range> rows;
  if (const auto* slice = op_of<Slice>(layer)) {
    if (slice->axis != SampleAxis::channels || slice->step != 1) return std::nullopt;
    rows = slice->range;
    layer = layers_[layer].inputs[0];
  }
  StateTensor* tensor = tensor_in(layer);
  if (tensor == nullptr || tensor->role == StateTensor::Role::constant || !tensor->order.empty() ||
      !std::ranges::all_of(order, &Factor::is_stored) || product(order) != size_of(dims)) {
    return std::nullopt;
  }
  TensorUse use{layers_[layer].tensors[0].tensor, rows};
  const Factors wanted = merged(order);
  if (rows) {
    const bool is_rows = wanted.size() <= 1 && tensor->dims[0] > 1 && rows->size() == dims[0];
    return is_rows ? std::optional(use) : std::nullopt;
  }
  if (tensor->is_folded) {
    // PyTorch had it in the layout that the layer wants, before the exporter changed it.
    tensor->dims = dims;
    if (wanted.size() > 1) tensor->order = wanted;
  } else if (wanted.size() > 1) {
    use.is_transposed = true;
    if (dims.size() != 2 || tensor->dims != Dims{dims[1], dims[0]} ||
        wanted != Factors{{dims[0], 1}, {dims[1], dims[0]}}) {
      return std::nullopt;
    }
  }
  return use;
}

Shape LayerGraph::shape_like(LayerId layer, Index channels, Index pixels) const {
  const Shape own = layers_[layer].shape;
  return own.pixels() == pixels ? own.with_channels(channels) : Shape{1, channels, pixels};
}

std::vector<Index> LayerGraph::count_readers(LayerId output) const {
  std::vector<Index> readers(layers_.size());
  readers[output] = 1;
  for (LayerId id = output; id > kImages; --id) {
    if (readers[id] == 0) continue;
    for (const LayerId input : layers_[id].inputs) ++readers[input];
  }
  return readers;
}

// A layer that holds a tensor can give it any shape, with the channels first or last. So a copy
// that does no more than that can hold the tensor itself.
void LayerGraph::absorb_tensor(LayerId copy) {
  Layer& layer = layers_[copy];
  const auto* transpose = op_of<Transpose>(copy);
  const bool has_channels_last =
      transpose != nullptr && transpose->dims == Dims{layer.shape.pixels(), layer.shape.c};
  if (!has_channels_last && op_of<Reshape>(copy) == nullptr) return;
  layer.op = Learned{layer.shape, has_channels_last};
  layer.tensors = layers_[layer.inputs[0]].tensors;
  layer.inputs.clear();
}

std::vector<LayerId> LayerGraph::finish(LayerId output) {
  std::vector<Index> readers = count_readers(output);
  for (LayerId id = kImages + 1; id <= output; ++id) {
    const std::vector<LayerId>& inputs = layers_[id].inputs;
    if (readers[id] > 0 && inputs.size() == 1 && readers[inputs[0]] == 1 &&
        op_of<Learned>(inputs[0]) != nullptr && !op_of<Learned>(inputs[0])->channels_last) {
      absorb_tensor(id);
    }
  }
  readers = count_readers(output);
  std::vector<LayerId> needed;
  for (LayerId id = kImages + 1; id <= output; ++id) {
    if (readers[id] == 0) continue;
    const Layer& layer = layers_[id];
    if (layer.only_within != nullptr)
      throw BadInput("{}: trainerd has this op only {}", layer.node->label(), layer.only_within);
    needed.push_back(id);
  }
  return needed;
}

void refuse_mixed_samples() {
  throw BadInput(
      "it mixes the samples of a batch, or folds other axes into the batch. trainerd computes each "
      "sample by itself");
}

}  // namespace trainerd::importer
