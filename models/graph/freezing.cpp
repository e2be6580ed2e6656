#include "models/graph/model.h"

#include "base/error.h"
#include "base/text.h"

namespace trainerd::inline models {
namespace {

Value last_frozen(const Model& model, const std::string& last) {
  if (last == "body") return model.head().output - 1;
  Value found = kImages;
  std::vector<std::string> groups{"body"};
  for (const Node& node : model.nodes) {
    if (node.parameters.empty()) continue;
    if (node.name == last || node.name.starts_with(last + ".")) found = node.output;
    const std::string group = node.name.substr(0, node.name.find('.'));
    if (group != groups.back()) groups.push_back(group);
  }
  if (found == kImages) {
    throw BadInput("{} has no layer '{}' to freeze. Choose from {}", model.name, printable(last),
                   join(groups, ", "));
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
    node.is_frozen = is_fixed[node.output] =
        node.parameters.empty() ? has_fixed_inputs : node.output <= end;
    if (!node.is_frozen) continue;
    for (const Index tensor : node.parameters) model.tensors[tensor].role = ParameterRole::constant;
  }
  model.lay_out();
  return model;
}

Value last_fixed_value(const Model& model) {
  std::vector<Index> last_reader(model.shapes.size());
  for (Index i = 0; i < std::ssize(model.nodes); ++i) {
    for (const Value input : model.nodes[i].inputs) last_reader[input] = i;
  }
  Value found = kImages;
  Index needed_until = last_reader[kImages];
  bool has_parameters = false;
  for (Index i = 0; i < std::ssize(model.nodes); ++i) {
    const Node& node = model.nodes[i];
    if (!node.is_frozen || model.info(node).trains_when_frozen) break;
    has_parameters |= !node.parameters.empty();
    if (has_parameters && needed_until <= i) found = node.output;
    needed_until = std::max(needed_until, last_reader[node.output]);
  }
  return found;
}

}  // namespace trainerd::inline models
