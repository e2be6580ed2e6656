#include "models/io/network_builder.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "models/io/layer_forms.h"
#include "models/io/stored_forms.h"

namespace trainerd::inline models {
namespace {

constexpr Index kMaxPixels = Index{1} << 28;  // A count of multiply-adds then fits an Index.
constexpr Index kMaxTokens = 1 << 20;         // The same holds for attention's count.
constexpr Index kMaxConstantValues = 1 << 22;
constexpr std::size_t kMaxTensorNameLength = 200;

bool can_be_head(const file::Layer& layer) {
  return layer.has_conv() || layer.has_dense() || layer.has_token_dense();
}

bool gives_width(const file::Layer& layer) {
  return layer.conv().has_filters() || layer.dense().has_units() || layer.token_dense().has_units();
}

bool follows_drop_path_flag(const file::Layer& layer) {
  return layer.has_drop_path() && !layer.drop_path().has_rate();
}

void check_size(Shape shape) {
  if (std::max(shape.h, shape.w) > kMaxLayerWidth || shape.pixels() > kMaxPixels)
    throw BadInput("its output would have more than 2^28 pixels, or a side above 2^20");
  if (static_cast<double>(shape.c) * static_cast<double>(shape.pixels()) > kMaxTensorValues)
    throw BadInput("its output would have more than 2^33 values");
}

// This adds a model file's layers to a builder, one by one.
class NetworkBuilder {
 public:
  NetworkBuilder(const file::Network& network, const std::string& name, const ModelOptions& options)
      : network_(network),
        net_(name, options, false),
        drop_paths_(std::ranges::count_if(network.layer(), follows_drop_path_flag)) {
    if (network.has_batch_norm_momentum())
      net_.set_statistics_decay(1 - network.batch_norm_momentum());
    for (int index = 0; index < network.layer_size(); ++index) {
      if (can_be_head(network.layer(index))) head_ = index;
    }
    if (head_ && gives_width(network.layer(*head_))) head_.reset();
  }

  void add(int index) {
    const file::Layer& layer = network_.layer(index);
    const std::string name = layer.has_name() ? layer.name() : fmt::format("layer{}", index + 1);
    if (!is_valid_name(name)) {
      throw BadInput(
          "a name may have only letters, digits, dots, dashes and underscores, up to 100");
    }
    if (places_.contains(name)) throw BadInput("an earlier layer has the same name");
    const bool is_last = index + 1 == network_.layer_size();
    if (is_last && !head_) {
      throw BadInput(
          "the last layer must be `dense {{}}`, which has a unit for each class. Or else the last "
          "`conv`, `dense` or `token_dense` must leave out its `filters` or `units`");
    }
    const Value value = apply(layer, name, index == head_);
    const Shape shape = net_.shape(value);
    check_size(shape);
    if (is_last && shape != Shape{1, net_.options().classes}) {
      throw BadInput("the last layer must give one value for each of {} classes, not {}x{}x{}",
                     net_.options().classes, shape.c, shape.h, shape.w);
    }
    places_[name] = outputs_.size();
    outputs_.push_back({value, is_last});
  }

  std::optional<int> first_unused_layer() const {
    for (int index = 0; index < network_.layer_size(); ++index) {
      // A buffer may be there only to make the state dict whole.
      const bool is_buffer = !network_.layer(index).parameter().learned();
      if (!outputs_[index + 1].is_used && !is_buffer) return index;
    }
    return std::nullopt;
  }
  bool reads_images() const { return outputs_[0].is_used; }

  Model finish() { return net_.finish(outputs_.back().value); }

 private:
  struct Output {
    Value value;
    bool is_used = false;
  };

  Value use(std::size_t place) {
    outputs_[place].is_used = true;
    return outputs_[place].value;
  }

  std::vector<Value> inputs_of(const file::Layer& layer) {
    std::vector<Value> inputs;
    for (const std::string& name : layer.input()) {
      if (!places_.contains(name))
        throw BadInput("its input '{}' is neither an earlier layer nor 'images'", printable(name));
      inputs.push_back(use(places_.at(name)));
    }
    if (layer.has_add() || layer.has_multiply()) {
      if (inputs.size() != 2) throw BadInput(R"(it needs two inputs, such as `input: ["a", "b"]`)");
      // The ops broadcast only their second input.
      if (net_.shape(inputs[0]).pixels() == 1 && net_.shape(inputs[1]).pixels() > 1)
        std::swap(inputs[0], inputs[1]);
    }
    if (inputs.empty() && !layer.has_parameter() && !layer.has_constant())
      inputs.push_back(use(outputs_.size() - 1));
    return inputs;
  }

  // As in timm, the rate rises evenly from 0 in the first such layer to the flag's in the last.
  float next_drop_path_rate() {
    const auto earlier = static_cast<float>(drop_paths_added_++);
    const float depth = drop_paths_ > 1 ? earlier / static_cast<float>(drop_paths_ - 1) : 1;
    return depth * net_.options().drop_path_rate;
  }

  Value apply(const file::Layer& layer, const std::string& name, bool is_head) {
    const std::vector<Value> inputs = inputs_of(layer);
    const Op op = op_of(layer, {net_, inputs.empty() ? kImages : inputs[0], is_head,
                                follows_drop_path_flag(layer) ? next_drop_path_rate() : 0});
    std::vector<Shape> shapes;
    shapes.reserve(inputs.size());
    for (const Value input : inputs) shapes.push_back(net_.shape(input));
    const auto is_too_long = [](Shape shape) { return shape.pixels() > kMaxTokens; };
    if (layer.has_attention() && std::ranges::any_of(shapes, is_too_long))
      throw BadInput("attention takes up to {} tokens", kMaxTokens);
    const int tensors = static_cast<int>(describe(op, shapes).parameters.size());
    if (layer.tensor_size() > tensors)
      throw BadInput("it has {}, not {}", count_of(tensors, "tensor"), layer.tensor_size());

    if (const auto* dropout = std::get_if<Dropout>(&op)) return net_.dropout(inputs[0], *dropout);
    if (const auto* drop = std::get_if<DropPath>(&op); drop != nullptr && drop->rate == 0)
      return inputs[0];
    // A ReLU usually follows a convolution or a dense layer, and halves the variance.
    const WeightInit init{.gain = is_head || layer.has_token_dense() ? 1.0 : 2.0};
    const Value output = net_.apply(tensors > 0 ? name : "", op, inputs, init);
    if (layer.has_parameter()) set_start(net_.last_parameter(0), layer.parameter());
    if (layer.has_constant()) set_values(net_.last_parameter(0), layer.constant());
    for (int which = 0; which < tensors; ++which) {
      Parameter& tensor = net_.last_parameter(which);
      if (which < layer.tensor_size()) set_saved_form(tensor, layer.tensor(which), is_head);
      // A checkpoint and a safetensors header have entries of these two names.
      if (is_among(tensor.name, {"checksums", "__metadata__"}))
        throw BadInput("a tensor cannot be called '{}'", tensor.name);
      if (!tensor_names_.insert(tensor.name).second)
        throw BadInput("an earlier tensor is also called '{}'", tensor.name);
    }
    return output;
  }

  static void set_start(Parameter& tensor, const file::Parameter& given) {
    if (!std::isfinite(given.fill())) throw BadInput("`fill` must be finite");
    if (!(given.stddev() > 0 && given.stddev() <= 100))
      throw BadInput("`stddev` must be above 0, and at most 100");
    tensor.init = given.has_fill() ? Init{Init::Kind::constant, given.fill()}
                                   : Init{Init::Kind::normal, given.stddev()};
    if (!given.learned()) tensor.role = ParameterRole::constant;
  }

  void set_values(Parameter& tensor, const file::Constant& given) {
    constant_values_ += tensor.size();
    if (constant_values_ > kMaxConstantValues)
      throw BadInput("a network's constants may have {} values in all", kMaxConstantValues);
    if (given.values_size() != 1 && given.values_size() != tensor.size())
      throw BadInput("it needs 1 or {} `values`, not {}", tensor.size(), given.values_size());
    if (!std::ranges::all_of(given.values(), [](float value) { return std::isfinite(value); }))
      throw BadInput("`values` must be finite");
    tensor.role = ParameterRole::constant;
    tensor.values.assign(given.values().begin(), given.values().end());
    tensor.values.resize(tensor.size(), given.values(0));
  }

  static void set_saved_form(Parameter& tensor, const file::Tensor& given, bool is_head) {
    if (given.has_name() && !is_valid_name(given.name(), kMaxTensorNameLength)) {
      throw BadInput(
          "a tensor's name may have only letters, digits, dots, dashes and underscores, up to {}",
          kMaxTensorNameLength);
    }
    if (given.has_name()) tensor.name = given.name();
    if (given.first_row() < 0 || (given.has_first_row() && given.transposed()))
      throw BadInput("'{}' cannot have that `first_row`", tensor.name);
    if (given.has_first_row()) tensor.name = name_of_rows(tensor.name, given.first_row());
    if (given.transposed()) tensor.name = name_of_transpose(tensor.name);
    if (given.scalar() && (tensor.size() != 1 || given.dims_size() > 0 || is_head))
      throw BadInput("'{}' cannot be a `scalar`", tensor.name);
    if (given.scalar()) tensor.dims.clear();
    if (given.dims_size() == 0) return;
    // Readers of a weights file take the number of classes from the head's first dim.
    if (is_head && given.dims(0) != -1)
      throw BadInput("the head's `dims` must start with -1, which stands for the classes");
    const Index first = tensor.dims[0];
    tensor.dims = sizes_holding(tensor.size(), "dims", given.dims());
    if (is_head && tensor.dims[0] != first)
      throw BadInput("the head's `dims` must hold {} values for each class", tensor.size() / first);
  }

  const file::Network& network_;
  ModelBuilder net_;
  Index drop_paths_;
  Index drop_paths_added_ = 0;
  Index constant_values_ = 0;
  std::optional<int> head_;
  std::vector<Output> outputs_{{kImages}};                    // The images precede the layers.
  std::map<std::string, std::size_t> places_{{"images", 0}};  // These index `outputs_`.
  std::set<std::string> tensor_names_;
};

}  // namespace

Model build_network(const file::Network& network, const std::string& name,
                    const ModelOptions& options, const std::function<std::string(int)>& place_of) {
  if (options.drop_path_rate > 0 &&
      std::ranges::any_of(network.layer(), &file::Layer::has_drop_path) &&
      std::ranges::none_of(network.layer(), follows_drop_path_flag))
    throw BadInput("{} has its own drop path rates, so leave out --drop_path_rate", name);
  NetworkBuilder builder(network, name, options);
  for (int index = 0; index < network.layer_size(); ++index) {
    try {
      builder.add(index);
    } catch (const BadInput& error) {
      throw BadInput("{}: {}", place_of(index), error.what());
    }
  }
  if (const auto index = builder.first_unused_layer())
    throw BadInput("{}: no later layer uses its output", place_of(*index));
  if (!builder.reads_images()) throw BadInput("no layer of {} has the input 'images'", name);
  Model model = builder.finish();
  check_stored_forms(model);
  return model;
}

bool is_valid_name(std::string_view name, std::size_t max_length) {
  const auto fits = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '.' || c == '-';
  };
  return !name.empty() && name.size() <= max_length && std::ranges::all_of(name, fits);
}

}  // namespace trainerd::inline models
