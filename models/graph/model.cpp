#include "models/graph/model.h"

#include <functional>
#include <numeric>

#include "base/error.h"
#include "kernels/update.h"

namespace trainerd::inline models {

Index Parameter::size() const {
  return std::accumulate(dims.begin(), dims.end(), Index{1}, std::multiplies<>());
}

OpInfo Model::info(const Node& node) const {
  std::vector<Shape> inputs;
  inputs.reserve(node.inputs.size());
  for (const Value input : node.inputs) inputs.push_back(shapes[input]);
  return describe(node.op, inputs);
}

const Node& Model::head() const {
  const auto found = std::find_if(nodes.rbegin(), nodes.rend(), [&](const Node& node) {
    return !node.parameters.empty() && info(node).multiply_adds > 0;
  });
  if (found == nodes.rend()) throw BadInput("{} has no convolution or dense layer", name);
  return *found;
}

void Model::lay_out() {
  size = 0;
  const auto place = [&](auto belongs) {
    for (Parameter& tensor : tensors) {
      if (!belongs(tensor)) continue;
      tensor.offset = size;
      size += round_up(tensor.size(), kParameterAlignment);
    }
    return size;
  };
  learned_size = place([](const Parameter& t) { return t.is_learned(); });
  summed_size = place([](const Parameter& t) { return t.role == Parameter::Role::statistic; });
  place([](const Parameter& t) { return t.role == Parameter::Role::constant; });
}

Index Model::parameter_count() const {
  Index count = 0;
  for (const Parameter& tensor : tensors) count += tensor.is_learned() ? tensor.size() : 0;
  return count;
}

double Model::training_flops() const {
  double flops = 0;
  for (const Node& node : nodes) {
    const Index products = info(node).multiply_adds;
    if (products == 0) continue;
    const Index passes = node.is_frozen ? 1 : node.inputs[0] == kImages ? 2 : 3;
    flops += static_cast<double>(2 * products * passes);
  }
  return flops;
}

}  // namespace trainerd::inline models
