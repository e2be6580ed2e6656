#include "models/plan/subgraph.h"

#include <algorithm>

namespace trainerd::inline models {

Subgraph Subgraph::after(const Model& model, Value input) {
  Subgraph rest{{}, {input}, {model.nodes.back().output}};
  for (Index index = 0; index < std::ssize(model.nodes); ++index) {
    const Node& node = model.nodes[index];
    rest.nodes.push_back({index, node.inputs, node.output, node.parameters});
    if (node.output == input) rest.nodes.clear();
  }
  return rest;
}

KernelSpecs::KernelSpecs(const Model& model, Index samples, Mode mode)
    : model_(model), samples_(samples), mode_(mode), leads_to_learned_(model.shapes.size()) {
  const auto is_learned = [&](Index tensor) { return model.tensors[tensor].is_learned(); };
  const auto leads_to_learned = [&](Value value) -> bool { return leads_to_learned_[value]; };
  for (const Node& node : model.nodes) {
    leads_to_learned_[node.output] =
        !node.is_frozen && (std::ranges::any_of(node.parameters, is_learned) ||
                            std::ranges::any_of(node.inputs, leads_to_learned));
  }
}

KernelSpec KernelSpecs::of(const FusedNode& fused) const {
  const Node& node = model_.nodes[fused.node];
  const OpInfo info = model_.info(node);
  KernelSpec spec{
      .op = node.op,
      .inputs = {},
      .output = shape_of(fused.output),
      .training = mode_ == Mode::training && (!node.is_frozen || info.trains_when_frozen),
      // An input gradient that nothing reads, such as the images', is skipped where it is
      // expensive.
      .input_gradient = !info.may_skip_input_gradient || leads_to_learned_[node.inputs[0]],
      .layer = node.output,
      .form = fused.form};
  for (const Value input : fused.inputs) spec.inputs.push_back(shape_of(input));
  return spec;
}

std::string kernel_name(const Model& model, const FusedNode& fused) {
  const Form& form = fused.form;
  std::string name = model.info(model.nodes[fused.node]).kind;
  for (const auto& [applies, part] :
       {std::pair(form.folds_pixels, "fold"), std::pair(form.library_adds_bias, "bias"),
        std::pair(form.input_norm.has_value(), "input norm"),
        std::pair(form.output_norm.has_value(), "output norm"),
        std::pair(form.differentiates_input_norm, "its gradients"),
        std::pair(form.writes_moments, "moments"),
        std::pair(form.activation.has_value(), "activation"),
        std::pair(form.input_activation.has_value(), "input activation"),
        std::pair(form.reads_plain_input, "plain input"),
        std::pair(form.addend_norm.has_value(), "shortcut norm"),
        std::pair(form.pool.has_value(), "pool"), std::pair(form.ceiling.has_value(), "ceiling"),
        std::pair(form.adds_inputs, "add"), std::pair(form.walks_backwards, "backwards"),
        std::pair(form.totals_in_last_block, "totals")}) {
    if (applies) name += std::string(" + ") + part;
  }
  return name;
}

}  // namespace trainerd::inline models
