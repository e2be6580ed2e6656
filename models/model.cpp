#include "models/model.h"

#include <functional>
#include <numeric>

namespace trainerd {

Index Tensor::size() const {
  return std::accumulate(dims.begin(), dims.end(), Index{1}, std::multiplies<>());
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
    const Index passes = node.inputs[0] == kImages ? 2 : 3;
    flops += static_cast<double>(2 * products * passes);
  }
  return flops;
}

}  // namespace trainerd
