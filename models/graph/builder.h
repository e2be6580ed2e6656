// ModelBuilder builds a model layer by layer. If a layer does not fit its input, the builder throws
// a BadInput with the layer's name.
#pragma once

#include "models/zoo/zoo.h"

namespace trainerd::inline models {

// This says how a layer's weights are initialized.
struct WeightInit {
  Init::Kind kind = Init::Kind::truncated_normal;
  double gain = 1;    // The variance is gain / fan-in.
  double stddev = 0;  // If this is set, it overrides the gain.
  double bias = 0;
};

// `same` and `valid` are TensorFlow's paddings. `symmetric` is PyTorch's padding = size / 2.
enum class Padding { same, valid, symmetric };

struct WindowShape {
  Index rows;
  Index columns;
  Index stride = 1;
  Padding padding = Padding::same;
  Index dilation = 1;
};

class ModelBuilder {
 public:
  ModelBuilder(std::string name, const ModelOptions& options, bool names_in_errors = true);

  Shape shape(Value value) const { return model_.shapes[value]; }
  const ModelOptions& options() const { return options_; }
  Window window(Value input, const WindowShape& window) const;

  // This adds any op, with the parameters that it describes. A layer that has parameters needs a
  // name, and an unnamed one is called by its kind.
  Value apply(const std::string& name, const Op& op, std::vector<Value> inputs,
              const WeightInit& init = {});
  Value apply(const Op& op, std::vector<Value> inputs) { return apply("", op, std::move(inputs)); }
  // The caller may give a parameter of the newest layer another name, role or start, or other dims
  // with the same product.
  Parameter& last_parameter(std::size_t which);

  // The rest are shorthands for `apply`.
  Value conv(const std::string& name, Value input, const Conv& op, const WeightInit& init);
  Value dense(const std::string& name, Value input, Index units, const WeightInit& init);
  // The head is a dense layer with a unit for each class.
  Value head(const std::string& name, Value input, const WeightInit& init = {});
  Value batch_norm(const std::string& name, Value input, const BatchNorm& op = {});
  Value layer_norm(const std::string& name, Value input, const LayerNorm& op = {});
  // The state dict has this parameter with `dims`.
  Value learned(const std::string& name, std::vector<Index> dims, const Learned& op, Init init);
  Value max_pool(Value input, const WindowShape& shape, bool ceil_mode = false);
  Value average_pool(Value input, const WindowShape& shape);
  Value global_average(Value input);
  Value dropout(Value input, const Dropout& op);
  // timm's networks have dropout before the head only if the user gives a rate.
  Value optional_dropout(Value input);
  // This adds nothing if the rate, which is `depth` times the model's, is 0.
  Value drop_path(Value input, double depth);
  Value relu(Value input, const Relu& op = {});
  Value add(Value a, Value b);
  Value concat(std::vector<Value> inputs);

  void set_statistics_decay(float decay) { model_.statistics_decay = decay; }
  // This appends the loss and lays out the flat state.
  Model finish(Value logits);

 private:
  Model model_;
  ModelOptions options_;
  bool names_in_errors_;
};

}  // namespace trainerd::inline models
