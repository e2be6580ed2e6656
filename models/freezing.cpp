#include "models/freezing.h"

#include "base/error.h"
#include "base/text.h"

namespace trainerd {
namespace {

Value last_frozen(const Model& model, const std::string& last) {
  if (last == "body") return model.head().output - 1;
  Value found = kImages;
  std::vector<std::string> groups{"body"};
  for (const Node& node : model.nodes) {
    if (!node.weight) continue;
    if (node.name == last || node.name.starts_with(last + ".")) found = node.output;
    const std::string group = node.name.substr(0, node.name.find('.'));
    if (group != groups.back()) groups.push_back(group);
  }
  if (found == kImages) {
    throw BadInput("{} has no layer '{}' to freeze. Its names begin with {}", model.name,
                   printable(last), join(groups, ", "));
  }
  if (found >= model.head().output) {
    throw BadInput("--freeze={} leaves nothing to learn. --freeze=body trains only the head", last);
  }
  return found;
}

}  // namespace

Model frozen_up_to(Model model, const std::string& last) {
  const Value end = last_frozen(model, last);
  std::vector<bool> is_fixed(model.shapes.size(), true);
  for (Node& node : model.nodes) {
    const bool has_fixed_inputs =
        std::ranges::all_of(node.inputs, [&](Value v) -> bool { return is_fixed[v]; });
    node.is_frozen = is_fixed[node.output] = node.weight ? node.output <= end : has_fixed_inputs;
    if (!node.is_frozen) continue;
    for (const auto& tensor : {node.weight, node.bias, node.running_mean, node.running_variance}) {
      if (tensor) model.tensors[*tensor].role = Tensor::Role::constant;
    }
  }
  model.lay_out();
  return model;
}

}  // namespace trainerd
