#pragma once

#include "models/zoo.h"

namespace trainerd {

// How a layer's weights start, given its fan-in.
struct WeightInit {
  Init::Kind kind = Init::Kind::truncated_normal;
  double gain = 1;       // The variance is gain / fan-in,
  double deviation = 0;  // unless this is set.
  double bias = 0;
};

// Windows that keep `ceil(length / stride)` positions put an odd padding cell after the input.
enum class Padding { same, valid, symmetric };

struct WindowShape {
  Index rows;
  Index columns;
  Index stride = 1;
  Padding padding = Padding::same;
};

// Builds a model layer by layer. A layer that does not fit its input is a BadInput with its name.
class ModelBuilder {
 public:
  ModelBuilder(std::string name, const ModelOptions& options, bool names_layers = true);

  Shape shape(Value value) const { return model_.shapes[value]; }
  Window window(Value input, const WindowShape& window) const;

  Value conv(const std::string& name, Value input, const Conv& op, const WeightInit& init);
  Value dense(const std::string& name, Value input, Index units, const WeightInit& init);
  Value batch_norm(const std::string& name, Value input, const BatchNorm& op = {});
  Value max_pool(Value input, const WindowShape& shape, bool round_up = false);
  Value average_pool(Value input, const WindowShape& shape);
  Value global_average(Value input);
  Value dropout(Value input, const Dropout& op);
  Value relu(Value input, const Relu& op = {});
  Value add(Value a, Value b);
  Value concat(std::vector<Value> inputs);

  // Appends the loss and lays out the flat state.
  Model finish(Value logits);

 private:
  Node& add_node(const std::string& name, const Op& op, std::vector<Value> inputs);
  Index add_tensor(std::string name, std::vector<Index> dims, Tensor::Role role, Init init);
  void add_weight_and_bias(Node& node, std::vector<Index> dims, bool bias, const WeightInit& init);

  Model model_;
  ModelOptions options_;
  bool names_layers_;
};

}  // namespace trainerd
