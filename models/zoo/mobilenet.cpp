#include "models/zoo/networks.h"

namespace trainerd::inline models {
namespace {

constexpr Relu kRelu6{6};

Value conv_norm(ModelBuilder& net, const std::string& name, int first, Value x, Index filters,
                Index size, Index stride = 1, Index groups = 1) {
  const Conv op{filters, net.window(x, {size, size, stride, Padding::symmetric}), groups};
  return net.batch_norm(fmt::format("{}.{}", name, first + 1),
                        net.conv(fmt::format("{}.{}", name, first), x, op, kReluGain));
}

Value inverted_residual(ModelBuilder& net, const std::string& name, Value input, Index expansion,
                        Index filters, Index stride) {
  const Index width = expansion * net.shape(input).c;
  int part = 0;
  const auto next_name = [&] { return fmt::format("{}.{}", name, part++); };
  Value x =
      expansion == 1 ? input : net.relu(conv_norm(net, next_name(), 0, input, width, 1), kRelu6);
  x = net.relu(conv_norm(net, next_name(), 0, x, width, 3, stride, width), kRelu6);
  x = conv_norm(net, name, part, x, filters, 1);
  return stride == 1 && net.shape(input).c == filters ? net.add(x, input) : x;
}

}  // namespace

// This is MobileNetV2, as in tf_cnn_benchmarks.
Value build_mobilenet(ModelBuilder& net) {
  struct Stage {
    Index expansion, filters, blocks, stride;
  };
  Value x = net.relu(conv_norm(net, "features.0", 0, kImages, 32, 3, 2), kRelu6);
  int module = 1;
  const std::vector<Stage> stages{{1, 16, 1, 1}, {6, 24, 2, 2},  {6, 32, 3, 2}, {6, 64, 4, 2},
                                  {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1}};
  for (const Stage stage : stages) {
    for (Index block = 0; block < stage.blocks; ++block, ++module) {
      x = inverted_residual(net, fmt::format("features.{}.conv", module), x, stage.expansion,
                            stage.filters, block == 0 ? stage.stride : 1);
    }
  }
  x = net.relu(conv_norm(net, "features.18", 0, x, 1280, 1), kRelu6);
  x = net.dropout(net.global_average(x), {0.2F});
  return net.head("classifier.1", x);
}

}  // namespace trainerd::inline models
