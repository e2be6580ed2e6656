#include "models/zoo/networks.h"

namespace trainerd {

Model build_mlp(const std::string& name, const ModelOptions& options) {
  constexpr WeightInit kInit{.deviation = 0.1, .bias = 0.1};
  ModelBuilder net(name, options);
  const Value hidden = net.dropout(net.relu(net.dense("fc1", kImages, 500, kInit)), {0.1F});
  return net.finish(net.dense("fc2", hidden, options.classes, kInit));
}

Model build_lenet(const std::string& name, const ModelOptions& options) {
  ModelBuilder net(name, options);
  const auto stage = [&](const char* layer, Value x, Index filters) {
    const Conv conv{.filters = filters, .window = net.window(x, {5, 5}), .bias = true};
    return net.max_pool(net.relu(net.conv(layer, x, conv, kUnitGain)), kHalving);
  };
  const Value features = stage("conv2", stage("conv1", kImages, 32), 64);
  const Value hidden = net.relu(net.dense("fc1", features, 512, kReluGain));
  return net.finish(net.dense("fc2", hidden, options.classes, kUnitGain));
}

}  // namespace trainerd
