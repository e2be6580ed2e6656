#include "models/plan/plan.h"

#include <algorithm>

#include "models/plan/pruning.h"

namespace trainerd::inline models {
namespace {

// This returns the op that does the work of `first` and then of `second`, if there is one.
std::optional<Op> merged(Op first, const Op& second) {
  auto* norm = std::get_if<BatchNorm>(&first);
  if (norm != nullptr && norm->activation) return std::nullopt;
  if (norm != nullptr && !norm->add && !norm->relu) {
    if (std::holds_alternative<Add>(second)) {
      norm->add = true;
      return first;
    }
    const auto* activation = std::get_if<Activation>(&second);
    if (activation != nullptr && activation->keeps_zeros()) {
      norm->activation = activation->kind;
      return first;
    }
  }
  const auto* relu = std::get_if<Relu>(&second);
  if (relu == nullptr || relu->is_capped()) return std::nullopt;
  return std::visit(
      [](const auto& op) -> std::optional<Op> {
        if constexpr (requires { op.relu; }) {
          auto rectified = op;
          rectified.relu = true;
          return rectified;
        } else {
          return std::nullopt;
        }
      },
      first);
}

}  // namespace

Model fuse(Model model, const Backend& backend) {
  std::vector<int> readers(model.shapes.size());
  for (const Node& node : model.nodes) {
    for (const Value input : node.inputs) ++readers[input];
  }

  std::vector<Node> fused;
  for (Node node : model.nodes) {
    for (const Value input : std::vector(node.inputs)) {
      const auto writer = std::ranges::find(fused, input, &Node::output);
      if (writer == fused.end() || readers[input] != 1 || writer->is_frozen != node.is_frozen)
        continue;
      const std::optional<Op> op = merged(writer->op, node.op);
      const bool broadcasts = model.shapes[node.inputs.back()] != model.shapes[node.output];
      if (!op || broadcasts || backend.why_unsupported(*op)) continue;
      // The merged node takes the later one's place, where its other input is ready too.
      Node both = *writer;
      both.op = *op;
      both.output = node.output;
      std::erase(node.inputs, input);
      both.inputs.insert(both.inputs.end(), node.inputs.begin(), node.inputs.end());
      fused.erase(writer);
      node = std::move(both);
      break;
    }
    fused.push_back(std::move(node));
  }
  model.nodes = std::move(fused);
  model.is_fused = true;
  return without_unread_tokens(std::move(model));
}

}  // namespace trainerd::inline models
