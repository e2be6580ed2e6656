#include "models/model.h"

#include <functional>
#include <numeric>

#include "kernels/update.h"

namespace trainerd {

Index Tensor::size() const {
  return std::accumulate(dims.begin(), dims.end(), Index{1}, std::multiplies<>());
}

const Node& Model::head() const {
  return *std::find_if(nodes.rbegin(), nodes.rend(),
                       [](const Node& node) { return node.weight.has_value(); });
}

void Model::lay_out() {
  size = 0;
  const auto place = [&](auto belongs) {
    for (Tensor& tensor : tensors) {
      if (!belongs(tensor)) continue;
      tensor.offset = size;
      size += round_up(tensor.size(), kGrainLength);
    }
    return size;
  };
  learned_size = place([](const Tensor& t) { return t.is_learned(); });
  summed_size = place([](const Tensor& t) { return t.role == Tensor::Role::statistic; });
  place([](const Tensor& t) { return t.role == Tensor::Role::constant; });
}

Index Model::parameter_count() const {
  Index count = 0;
  for (const Tensor& tensor : tensors) count += tensor.is_learned() ? tensor.size() : 0;
  return count;
}

double Model::training_flops() const {
  double flops = 0;
  for (const Node& node : nodes) {
    if (!node.weight || std::holds_alternative<BatchNorm>(node.op)) continue;
    const Index products = tensors[*node.weight].size() * shapes[node.output].pixels();
    const Index passes = node.is_frozen ? 1 : node.inputs[0] == kImages ? 2 : 3;
    flops += static_cast<double>(2 * products * passes);
  }
  return flops;
}

}  // namespace trainerd
