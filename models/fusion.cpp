#include "models/fusion.h"

#include <algorithm>

namespace trainerd {
namespace {

// The op that does the work of `first` and then of `second`, if there is one.
std::optional<Op> merged(Op first, const Op& second) {
  if (std::holds_alternative<Add>(second)) {
    auto* norm = std::get_if<BatchNorm>(&first);
    if (norm == nullptr || norm->add || norm->relu) return std::nullopt;
    norm->add = true;
    return first;
  }
  const auto* relu = std::get_if<Relu>(&second);
  if (relu == nullptr || relu->is_capped()) return std::nullopt;
  return std::visit(
      [](auto op) -> std::optional<Op> {
        if constexpr (requires { op.relu; }) {
          op.relu = true;
          return op;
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
      const auto writer = std::find_if(fused.begin(), fused.end(),
                                       [&](const Node& other) { return other.output == input; });
      if (writer == fused.end() || readers[input] != 1 || writer->is_frozen != node.is_frozen)
        continue;
      const std::optional<Op> op = merged(writer->op, node.op);
      if (!op || backend.why_unsupported(*op)) continue;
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
  return model;
}

}  // namespace trainerd
