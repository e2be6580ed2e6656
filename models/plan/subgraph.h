// A Subgraph lists the kernels of a whole model or of a few of its layers. The planner works on
// these, so that candidates can merge layers without changing the model.
#pragma once

#include "kernels/kernel.h"
#include "models/graph/model.h"

namespace trainerd::inline models {

enum class Mode { training, inference };

// A FusedNode is the work of one kernel: a node, and the neighbours that its form takes on.
struct FusedNode {
  Index node = 0;  // It indexes Model::nodes.
  std::vector<Value> inputs;
  Value output = 0;
  std::vector<Index> parameters;  // The node's own come before those of a neighbour.
  Form form{};
  std::optional<Value> side_output{};
};

struct Subgraph {
  std::vector<FusedNode> nodes;
  std::vector<Value> inputs;
  std::vector<Value> outputs;  // A value that gets a gradient from two readers is listed twice.
  WeightLaunches weight_launches = WeightLaunches::one_for_each_layer;

  bool has_plain_images() const {
    return std::ranges::any_of(nodes,
                               [](const FusedNode& node) { return node.form.reads_plain_input; });
  }

  // This has a plain kernel for each node, from the images to the last, which is usually the loss.
  static Subgraph whole(const Model& model) { return after(model, kImages); }
  // This leaves out the nodes up to the one that writes `input`.
  static Subgraph after(const Model& model, Value input);
};

// This derives what each kernel of a model is made from, for slices of one size.
class KernelSpecs {
 public:
  KernelSpecs(const Model& model, Index samples, Mode mode);

  KernelSpec of(const FusedNode& fused) const;
  Shape shape_of(Value value) const { return model_.shapes[value].with_samples(samples_); }
  bool has_gradient(Value value) const {
    return mode_ == Mode::training && leads_to_learned_[value];
  }

 private:
  const Model& model_;
  Index samples_;
  Mode mode_;
  std::vector<bool> leads_to_learned_;  // The backward pass finds a learned tensor behind it.
};

// This names the op and its form for people, as in "conv + moments".
std::string kernel_name(const Model& model, const FusedNode& fused);

}  // namespace trainerd::inline models
