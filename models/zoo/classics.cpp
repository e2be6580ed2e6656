// These networks of tf_cnn_benchmarks and TensorFlow's MNIST examples have no batch norm.

#include <array>

#include "models/zoo/networks.h"

namespace trainerd::inline models {

Value build_mlp(ModelBuilder& net) {
  constexpr WeightInit kInit{.stddev = 0.1, .bias = 0.1};
  const Value hidden = net.dropout(net.relu(net.dense("fc1", kImages, 500, kInit)), {0.1F});
  return net.head("fc2", hidden, kInit);
}

Value build_lenet(ModelBuilder& net) {
  const auto stage = [&](const char* layer, Value x, Index filters) {
    const Conv conv{.filters = filters, .window = net.window(x, {5, 5}), .bias = true};
    return net.max_pool(net.relu(net.conv(layer, x, conv, kUnitGain)), k2x2Pool);
  };
  const Value features = stage("conv2", stage("conv1", kImages, 32), 64);
  return net.head("fc2", net.relu(net.dense("fc1", features, 512, kReluGain)));
}

Value build_trivial(ModelBuilder& net) {
  const Value x = net.relu(net.dense("fc1", kImages, 1, kReluGain));
  return net.head("fc3", net.relu(net.dense("fc2", x, 4096, kReluGain)));
}

Value build_alexnet(ModelBuilder& net) {
  constexpr WindowShape kPool{3, 3, 2, Padding::valid};
  Value x =
      net.max_pool(conv_relu(net, "features.0", kImages, 64, {11, 11, 4, Padding::valid}), kPool);
  x = net.max_pool(conv_relu(net, "features.3", x, 192, {5, 5}), kPool);
  x = conv_relu(net, "features.8", conv_relu(net, "features.6", x, 384, {3, 3}), 384, {3, 3});
  x = net.max_pool(conv_relu(net, "features.10", x, 256, {3, 3}), kPool);
  x = dense_relu_dropout(net, "classifier.1", x, 4096);
  return net.head("classifier.6", dense_relu_dropout(net, "classifier.4", x, 4096));
}

Value build_overfeat(ModelBuilder& net) {
  Value x =
      net.max_pool(conv_relu(net, "conv1", kImages, 96, {11, 11, 4, Padding::valid}), k2x2Pool);
  x = net.max_pool(conv_relu(net, "conv2", x, 256, {5, 5, 1, Padding::valid}), k2x2Pool, true);
  x = conv_relu(net, "conv4", conv_relu(net, "conv3", x, 512, {3, 3}), 1024, {3, 3});
  x = net.max_pool(conv_relu(net, "conv5", x, 1024, {3, 3}), k2x2Pool, true);
  x = dense_relu_dropout(net, "fc2", dense_relu_dropout(net, "fc1", x, 3072), 4096);
  return net.head("fc3", x);
}

Value build_googlenet(ModelBuilder& net) {
  constexpr WindowShape kPool{3, 3, 2};
  Value x = net.max_pool(conv_relu(net, "conv1", kImages, 64, {7, 7, 2}), kPool);
  x = net.max_pool(conv_relu(net, "conv3", conv_relu(net, "conv2", x, 64, {1, 1}), 192, {3, 3}),
                   kPool);
  const auto block = [&](const char* id, const std::array<Index, 6>& widths) {
    const auto unit = [&](const char* branch, Value input, int which, Index size) {
      return conv_relu(net, fmt::format("inception{}.{}", id, branch), input, widths[which],
                       {size, size});
    };
    x = net.concat({unit("branch1", x, 0, 1), unit("branch2.1", unit("branch2.0", x, 1, 1), 2, 3),
                    unit("branch3.1", unit("branch3.0", x, 3, 1), 4, 5),
                    unit("branch4.1", net.max_pool(x, {3, 3}), 5, 1)});
  };
  block("3a", {64, 96, 128, 16, 32, 32});
  block("3b", {128, 128, 192, 32, 96, 64});
  x = net.max_pool(x, kPool);
  block("4a", {192, 96, 208, 16, 48, 64});
  block("4b", {160, 112, 224, 24, 64, 64});
  block("4c", {128, 128, 256, 24, 64, 64});
  block("4d", {112, 144, 288, 32, 64, 64});
  block("4e", {256, 160, 320, 32, 128, 128});
  x = net.max_pool(x, kPool);
  block("5a", {256, 160, 320, 32, 128, 128});
  block("5b", {384, 192, 384, 48, 128, 128});
  return net.head("fc", net.global_average(x));
}

}  // namespace trainerd::inline models
