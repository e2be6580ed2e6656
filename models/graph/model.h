// A model is data: a list of nodes in the order in which they run, ending in the loss.
//
// Its tensors lie in one flat buffer of floats, the *state*: first the learned ones in the order of
// their nodes, then the running statistics, then the constants. A step's *sum* has the same layout
// up to `summed_size`, with gradients in place of the learned tensors and the batch's statistics in
// place of the running ones.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kernels/op.h"

namespace trainerd::inline models {

struct Init {
  enum class Kind { constant, normal, truncated_normal };  // It truncates at 2 stddev.
  Kind kind = Kind::constant;
  double value = 0;  // This is the constant, or the standard deviation before truncation.
};

// A Parameter is one entry of the state dict, in PyTorch's layout.
struct Parameter {
  using Role = ParameterRole;

  std::string name;
  std::vector<Index> dims;
  Role role = Role::weight;
  Init init;
  Index offset = 0;  // It counts floats from the start of the state.
  // A model file's constant has its values here, and the state dict leaves it out.
  std::vector<float> values{};

  bool is_saved() const { return values.empty(); }
  Index size() const;
  Range range() const { return {offset, offset + size()}; }
  bool is_learned() const { return role == Role::weight || role == Role::undecayed; }
};

// A Value names the output of a node. Value 0 is the batch of images.
using Value = Index;
constexpr Value kImages = 0;

struct Node {
  std::string name;
  Op op;
  std::vector<Value> inputs;
  Value output = 0;

  std::vector<Index> parameters{};  // These index Model::tensors, in the order of the op's.

  bool is_frozen = false;  // Nothing in or before this node learns.
};

struct Model {
  std::string name;
  std::vector<Node> nodes;
  std::vector<Shape> shapes;  // Each value has a shape, which is for one sample.
  std::vector<Parameter> tensors;
  // "logits" is what the loss reads, and "features" is what the head reads.
  std::map<std::string, Value> outputs;
  float statistics_decay = 0.9F;
  bool is_fused = false;  // Its plans need not write the output of every layer.

  Index learned_size = 0;
  Index summed_size = 0;
  Index size = 0;

  Shape input() const { return shapes[kImages]; }
  Value logits() const { return outputs.at("logits"); }
  Value features() const { return outputs.at("features"); }
  Index classes() const { return shapes[logits()].c; }
  Index feature_count() const { return shapes[features()].sample_size(); }
  // The result is for one sample.
  OpInfo info(const Node& node) const;
  // The head is the last convolution or dense layer.
  const Node& head() const;
  const Parameter& head_weight() const { return tensors[head().parameters[0]]; }
  // This gives each tensor its offset, by its role.
  void lay_out();
  Index parameter_count() const;
  // This counts the matrix products, forward and backward, for one sample.
  double training_flops() const;
};

// This gives every tensor its starting values, which depend only on the seed.
void initialize(const Model& model, std::uint64_t seed, std::span<float> state);

// This freezes `model` through the last layer named `last` or `last.*`. "body" means all but the
// head. It throws BadInput if no layer matches or nothing is left to train.
Model frozen_up_to(Model model, const std::string& last);
// This returns the last value that depends only on the image and on frozen layers, and that is all
// which the later layers need of the earlier ones. It is kImages if no layer is frozen.
Value last_fixed_value(const Model& model);

}  // namespace trainerd::inline models
