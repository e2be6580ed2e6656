#include "models/import/network_writer.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "models/io/network_builder.h"

namespace trainerd::importer {
namespace {

using Numbers = google::protobuf::RepeatedField<std::int32_t>;
using Naming = StateTensor::Naming;
using Role = StateTensor::Role;

// More constants than this would not fit the saved text, so they travel with the weights.
constexpr Index kMaxValuesInText = 8192;

// A size that does not fit stays too large, so that the model file's own limits refuse it.
std::int32_t narrow(Index size) {
  return static_cast<std::int32_t>(std::min<Index>(size, std::numeric_limits<std::int32_t>::max()));
}

void fill(Numbers* field, const Dims& sizes) {
  for (const Index size : sizes) field->Add(narrow(size));
}

void fill(Numbers* field, Shape shape) {
  Dims sizes{shape.c, shape.h, shape.w};
  while (sizes.size() > 1 && sizes.back() == 1) sizes.pop_back();
  fill(field, sizes);
}

void fill_pair(Numbers* field, Index rows, Index columns) {
  fill(field, rows == columns ? Dims{rows} : Dims{rows, columns});
}

template <class Message>
void write_window(const Window& window, Message* to) {
  const auto& [rows, columns] = window;
  fill_pair(to->mutable_size(), rows.size, columns.size);
  fill_pair(to->mutable_strides(), rows.stride, columns.stride);
  fill(to->mutable_pads(),
       Dims{rows.pad_before, columns.pad_before, rows.pad_after, columns.pad_after});
}

file::Axis axis_of(SampleAxis axis) {
  return std::array{file::CHANNELS, file::ROWS, file::COLUMNS}[static_cast<int>(axis)];
}

// This fills in the op of a layer. Each op needs a case, or this does not compile.
struct OpWriter {
  file::Layer& to;
  bool is_head;  // The head leaves out its width, and so follows the data's classes.

  void operator()(const Conv& op) const {
    file::Conv* conv = to.mutable_conv();
    if (!is_head) conv->set_filters(narrow(op.filters));
    write_window(op.window, conv);
    if (op.window.is_dilated())
      fill_pair(conv->mutable_dilation(), op.window.rows.dilation, op.window.columns.dilation);
    if (op.groups > 1) conv->set_groups(narrow(op.groups));
    if (!op.bias) conv->set_bias(false);
  }
  void operator()(const Dense& op) const { write_dense(op.units, op.bias, to.mutable_dense()); }
  void operator()(const TokenDense& op) const {
    write_dense(op.units, op.bias, to.mutable_token_dense());
  }
  void operator()(const BatchNorm& op) const { to.mutable_batch_norm()->set_epsilon(op.epsilon); }
  void operator()(const LayerNorm& op) const { to.mutable_layer_norm()->set_epsilon(op.epsilon); }
  void operator()(const Attention& op) const {
    to.mutable_attention()->set_heads(narrow(op.heads));
    if (op.scale != 0) to.mutable_attention()->set_scale(op.scale);
  }
  void operator()(const Pool& op) const {
    file::Pool* pool =
        op.kind == Pool::Kind::max ? to.mutable_max_pool() : to.mutable_average_pool();
    write_window(op.window, pool);
    if (op.ceil_mode) pool->set_ceil_mode(true);
  }
  void operator()(const Mean& /*op*/) const { to.mutable_mean(); }
  void operator()(const Resize& op) const {
    fill_pair(to.mutable_resize()->mutable_size(), op.rows, op.columns);
    to.mutable_resize()->set_antialias(op.antialias);
  }
  void operator()(const Dropout& op) const { to.mutable_dropout()->set_rate(op.rate); }
  void operator()(const DropPath& op) const { to.mutable_drop_path()->set_rate(op.rate); }
  void operator()(const Relu& op) const {
    file::Relu* relu = to.mutable_relu();
    if (op.is_capped()) relu->set_ceiling(op.ceiling);
  }
  void operator()(const Activation& op) const {
    // clang-format off
    switch (op.kind) {
      case Activation::Kind::gelu: to.mutable_gelu(); break;
      case Activation::Kind::silu: to.mutable_silu(); break;
      case Activation::Kind::sigmoid: to.mutable_sigmoid(); break;
      case Activation::Kind::hard_sigmoid: to.mutable_hard_sigmoid(); break;
      case Activation::Kind::hard_swish: to.mutable_hard_swish(); break;
    }
    // clang-format on
  }
  void operator()(const Scale& op) const {
    to.mutable_scale()->set_factor(op.factor);
    if (op.offset != 0) to.mutable_scale()->set_offset(op.offset);
  }
  void operator()(const Add& /*op*/) const { to.mutable_add(); }
  void operator()(const Multiply& /*op*/) const { to.mutable_multiply(); }
  void operator()(const Concat& op) const { to.mutable_concat()->set_axis(axis_of(op.axis)); }
  void operator()(const Learned& op) const {
    fill(to.mutable_parameter()->mutable_shape(), op.shape);
    to.mutable_parameter()->set_channels_last(op.channels_last);
  }
  // These two leave the channels open, because after the head those are the classes.
  void operator()(const Reshape& op) const {
    fill(to.mutable_reshape()->mutable_shape(), op.shape.with_channels(-1));
  }
  void operator()(const Transpose& op) const {
    file::Transpose* transpose = to.mutable_transpose();
    fill(transpose->mutable_dims(), op.dims);
    transpose->set_dims(0, -1);
    fill(transpose->mutable_order(), op.order);
    fill(transpose->mutable_shape(), op.shape.with_channels(-1));
  }
  void operator()(const Slice& op) const {
    file::Slice* slice = to.mutable_slice();
    slice->set_axis(axis_of(op.axis));
    slice->set_begin(narrow(op.range.begin));
    slice->set_end(narrow(op.range.end));
    if (op.step > 1) slice->set_step(narrow(op.step));
  }
  void operator()(const SoftmaxCrossEntropy& /*op*/) const {
    ensure(false, "an imported graph has no loss");
  }

  void operator()(const ElementwiseLoss& /*op*/) const { (*this)(SoftmaxCrossEntropy()); }

  void write_dense(Index units, bool bias, file::Dense* dense) const {
    if (!is_head) dense->set_units(narrow(units));
    if (!bias) dense->set_bias(false);
  }
};

class UniqueNames {
 public:
  UniqueNames(std::initializer_list<std::string> reserved) {
    for (const std::string& name : reserved) take(name);
  }

  // Returns `wanted`, with a number after it if it is taken.
  std::string take(const std::string& wanted) {
    std::string name = wanted;
    while (!taken_.insert(name).second) name = fmt::format("{}_{}", wanted, ++repeats_[wanted]);
    return name;
  }

 private:
  std::set<std::string> taken_;
  std::map<std::string, Index> repeats_;
};

class NetworkWriter {
 public:
  NetworkWriter(LayerGraph& layers, LayerId logits)
      : layers_(layers), needed_(layers.finish(logits)), head_(find_head(layers[logits].shape.c)) {}

  WrittenNetwork write(const ModuleState& state) && {
    name_tensors();
    const Shape images = layers_[LayerGraph::kImages].shape;
    fill(result_.network.mutable_input_shape(), Dims{images.c, images.h, images.w});
    std::set<std::string> saved;
    for (const StateTensor& tensor : result_.tensors) saved.insert(tensor.name);
    for (const std::string& name : state.missing_from(saved)) {
      if (const auto buffer = state.buffer_named(name)) write_idle_buffer(*buffer);
    }
    for (const LayerId id : needed_) write_layer(id);
    return std::move(result_);
  }

 private:
  static constexpr std::size_t kMaxLayerName = 90;  // Both leave room for a number.
  static constexpr std::size_t kMaxTensorName = 190;

  LayerId find_head(Index classes) const {
    const auto head = std::find_if(needed_.rbegin(), needed_.rend(), [&](LayerId id) {
      return layers_.op_of<Conv>(id) != nullptr || layers_.op_of<Dense>(id) != nullptr ||
             layers_.op_of<TokenDense>(id) != nullptr;
    });
    if (head == needed_.rend()) throw BadInput("it has no convolution and no dense layer");
    if (const Layer& layer = layers_[*head]; layer.shape.c != classes) {
      throw BadInput("{}: the last layer must be the classifier, but it has {} outputs and not {}",
                     layer.node->label(), layer.shape.c, classes);
    }
    return *head;
  }

  // The layers that own a tensor must have each of its rows once.
  static void check_uses(const StateTensor& tensor, const std::vector<TensorUse>& uses) {
    if (uses.size() == 1 && !uses[0].rows) return;
    std::map<Index, Index> ends;
    for (const TensorUse& use : uses) {
      if (use.rows) ends[use.rows->begin] = use.rows->end;
    }
    Index covered = 0;
    for (const auto& [begin, end] : ends) covered = begin == covered ? end : -1;
    if (ends.size() < uses.size()) refuse_shared(tensor);
    if (covered != tensor.dims[0])
      throw BadInput("its layers must use each row of {} once", printable(tensor.name));
  }

  [[noreturn]] static void refuse_shared(const StateTensor& tensor) {
    throw BadInput(
        "several layers share the parameter {}, and trainerd cannot tie weights. Give each layer "
        "its own",
        printable(tensor.name));
  }

  void name_tensors() {
    std::map<Index, std::vector<TensorUse>> uses;
    for (const LayerId id : needed_) {
      const Layer& layer = layers_[id];
      if (layers_.op_of<LayerNorm>(id) != nullptr && layer.tensors.size() < 2) {
        throw BadInput("{}: trainerd has norms only with both a weight and a bias",
                       layer.node->label());
      }
      for (const TensorUse& use : layer.tensors) uses[use.tensor].push_back(use);
    }
    std::vector<StateTensor*> saved;
    for (const auto& [index, own] : uses) {
      StateTensor& tensor = layers_.tensor(index);
      if (tensor.role == Role::constant) {
        if (takes_room_in_text(tensor)) continue;
        tensor = {"constant", tensor.dims, tensor.values, Role::buffer, Naming::guessed};
      }
      check_uses(tensor, own);
      saved.push_back(&tensor);
    }
    // The names that are certain are taken first.
    std::ranges::stable_sort(saved, {}, &StateTensor::naming);
    for (StateTensor* tensor : saved) name_tensor(*tensor);
  }

  // Returns false if the text has no room for the tensor's values.
  bool takes_room_in_text(const StateTensor& tensor) {
    const Index size = size_of(tensor.dims);
    if (size > 1 && values_in_text_ + size > kMaxValuesInText) return false;
    values_in_text_ += size;
    return true;
  }

  void name_tensor(StateTensor& tensor) {
    const std::string wanted = valid_name(tensor.name, kMaxTensorName);
    const std::string name = tensor_names_.take(wanted);
    const bool is_exact = tensor.naming == Naming::exact;
    if (name != wanted && is_exact && tensor.is_learned()) refuse_shared(tensor);
    // A further copy of a buffer stays out of the state dict if it can.
    if (name != wanted && is_exact && takes_room_in_text(tensor)) {
      tensor.role = Role::constant;
      return;
    }
    if (name != tensor.name) tensor.naming = Naming::guessed;
    tensor.name = name;
    result_.tensors.push_back(tensor);
  }

  file::Layer& begin_layer(const std::string& name, const OnnxNode* node) {
    result_.nodes.push_back(node);
    file::Layer& layer = *result_.network.add_layer();
    layer.set_name(layer_names_.take(valid_name(name, kMaxLayerName)));
    return layer;
  }

  void write_idle_buffer(StateTensor tensor) {
    name_tensor(tensor);
    if (tensor.role == Role::constant) return;
    file::Layer& layer = begin_layer(tensor.name, nullptr);
    const Learned op{{1, size_of(tensor.dims)}, false};
    OpWriter{layer, false}(op);
    layer.mutable_parameter()->set_learned(false);
    write_use(*layer.add_tensor(), tensor, {}, op.describe({}).parameters[0], layer.name(), false);
    previous_ = -1;
  }

  // A layer is named after its module, so that --freeze finds it.
  std::string wanted_name(LayerId id) const {
    const Layer& layer = layers_[id];
    std::string number = fmt::format("n{}", result_.network.layer_size() + 1);
    if (layer.tensors.empty()) return number;
    const StateTensor& tensor = layers_.tensor(layer.tensors[0].tensor);
    if (tensor.role == Role::constant) return number;
    const bool has_module = !layer.inputs.empty() && !module_of(tensor.name).empty();
    return has_module ? module_of(tensor.name) : tensor.name;
  }

  void write_layer(LayerId id) {
    const Layer& layer = layers_[id];
    file::Layer& to = begin_layer(wanted_name(id), layer.node);
    names_[id] = to.name();
    std::vector<Shape> shapes;
    for (const LayerId input : layer.inputs) {
      shapes.push_back(layers_[input].shape);
      if (layer.inputs.size() > 1 || input != previous_) to.add_input(names_.at(input));
    }
    previous_ = id;
    const StateTensor* held = layers_.tensor_in(id);
    if (held != nullptr && held->role == Role::constant)
      return write_constant(*to.mutable_constant(), std::get<Learned>(layer.op), *held);
    std::visit(OpWriter{to, id == head_}, layer.op);
    if (held != nullptr && !held->is_learned()) to.mutable_parameter()->set_learned(false);

    const OpInfo info = describe(layer.op, shapes);
    for (std::size_t i = 0; i < layer.tensors.size(); ++i) {
      const StateTensor& tensor = layers_.tensor(layer.tensors[i].tensor);
      if (tensor.role == Role::constant) refuse_shared(tensor);
      write_use(*to.add_tensor(), tensor, layer.tensors[i], info.parameters[i], to.name(),
                id == head_);
    }
    while (to.tensor_size() > 0 && to.tensor().rbegin()->ByteSizeLong() == 0)
      to.mutable_tensor()->RemoveLast();
  }

  static void write_constant(file::Constant& to, const Learned& op, const StateTensor& tensor) {
    fill(to.mutable_shape(), op.shape);
    to.set_channels_last(op.channels_last);
    for (const float value : tensor.read()) to.add_values(value);
  }

  // This writes only what differs from the layer's defaults.
  static void write_use(file::Tensor& to, const StateTensor& tensor, const TensorUse& use,
                        const ParameterSpec& spec, const std::string& layer, bool is_head) {
    if (tensor.name != layer + spec.suffix) to.set_name(tensor.name);
    Dims dims = tensor.dims;
    if (use.rows) {
      to.set_first_row(narrow(use.rows->begin));
      dims[0] = use.rows->size();
    }
    if (use.is_transposed) to.set_transposed(true);
    if (use.is_transposed || dims == spec.dims) return;
    if (dims.empty()) return to.set_scalar(true);
    if (is_head) dims[0] = -1;
    fill(to.mutable_dims(), dims);
  }

  LayerGraph& layers_;
  std::vector<LayerId> needed_;
  LayerId head_;
  WrittenNetwork result_;
  UniqueNames layer_names_{"images"};
  UniqueNames tensor_names_{"checksums", "__metadata__"};
  std::map<LayerId, std::string> names_{{LayerGraph::kImages, "images"}};
  LayerId previous_ = LayerGraph::kImages;  // A layer reads this one unless it names its inputs.
  Index values_in_text_ = 0;
};

}  // namespace

WrittenNetwork write_network(LayerGraph& layers, LayerId logits, const ModuleState& state) {
  return NetworkWriter(layers, logits).write(state);
}

std::string valid_name(std::string_view wanted, std::size_t max_length) {
  std::string name(wanted.empty() ? "_" : wanted.substr(0, max_length));
  std::ranges::replace_if(
      name,
      [](char c) {
        return !is_valid_name({&c, 1});
      },
      '_');
  return name;
}

}  // namespace trainerd::importer
