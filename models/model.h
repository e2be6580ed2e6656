#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/op.h"

namespace trainerd {

// How a tensor starts.
struct Init {
  enum class Kind { constant, normal, truncated_normal };  // Truncated at two deviations.
  Kind kind = Kind::constant;
  double value = 0;  // The constant, or the deviation before truncation.
};

// A named array of the model's state, in PyTorch's layout.
struct Tensor {
  // The flat state holds the roles in this order.
  enum class Role {
    weight,     // Learned, and subject to weight decay.
    norm,       // Learned, without it.
    statistic,  // A batch norm's running mean or variance.
    constant,
  };

  std::string name;
  std::vector<Index> dims;
  Role role = Role::weight;
  Init init;
  Index offset = 0;  // In the flat state.

  Index size() const;
  Range range() const { return {offset, offset + size()}; }
  bool is_learned() const { return role == Role::weight || role == Role::norm; }
};

// Names the output of a node. Value 0 is the batch of images.
using Value = Index;
constexpr Value kImages = 0;

struct Node {
  std::string name;
  Op op;
  std::vector<Value> inputs;
  Value output = 0;

  // Indices into Model::tensors.
  std::optional<Index> weight{};
  std::optional<Index> bias{};
  std::optional<Index> running_mean{};
  std::optional<Index> running_variance{};

  bool is_frozen = false;  // Nothing in it or before it learns.
};

// A model is data: nodes in an order that can be run, ending in the loss.
//
// Its tensors lie in one flat buffer of floats: the learned ones in the order of their nodes, then
// the statistics, then the constants. A step's sum has the same layout up to `summed_size`, with
// gradients in place of the learned tensors and the batch's statistics in place of the running
// ones.
struct Model {
  std::string name;
  std::vector<Node> nodes;
  std::vector<Shape> shapes;  // Of each value, for one sample.
  std::vector<Tensor> tensors;
  float statistics_decay = 0.9F;

  Index learned_size = 0;
  Index summed_size = 0;
  Index size = 0;

  Shape input() const { return shapes[kImages]; }
  Index classes() const { return shapes[nodes.back().inputs[0]].c; }
  // The last layer that has weights.
  const Node& head() const;
  // Places the tensors by their roles.
  void lay_out();
  Index parameter_count() const;
  // Of the convolutions and dense layers, forward and backward, for one sample.
  double training_flops() const;
};

}  // namespace trainerd
