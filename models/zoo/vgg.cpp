#include "models/zoo/networks.h"

namespace trainerd::inline models {

// This is the network of PaddlePaddle's MNIST demo, with its classic dropout and ceil_mode pools.
Value build_small_vgg(ModelBuilder& net) {
  struct Stage {
    Index filters;
    int units;
    float drop_rate;  // Dropout follows every unit but the last.
  };
  constexpr WeightInit kConvInit{Init::Kind::normal, 2};
  constexpr WeightInit kDenseInit{Init::Kind::normal, 1};
  constexpr Dropout kHalf{.rate = 0.5F, .inverted = false};

  Value x = kImages;
  int number = 1;
  for (const Stage stage : {Stage{64, 2, 0.3F}, {128, 2, 0.4F}, {256, 3, 0.4F}, {512, 3, 0.4F}}) {
    for (int unit = 1; unit <= stage.units; ++unit, ++number) {
      const Conv conv{.filters = stage.filters, .window = net.window(x, {3, 3}), .bias = true};
      x = net.conv(fmt::format("conv{}", number), x, conv, kConvInit);
      x = net.relu(net.batch_norm(fmt::format("bn{}", number), x));
      if (unit < stage.units) x = net.dropout(x, {.rate = stage.drop_rate, .inverted = false});
    }
    x = net.max_pool(x, k2x2Pool, true);
  }
  x = net.dropout(net.max_pool(x, k2x2Pool, true), kHalf);
  x = net.dropout(net.dense("fc1", x, 512, kDenseInit), kHalf);
  x = net.relu(net.batch_norm("bn11", x));
  return net.head("fc2", x, kDenseInit);
}

Value build_vgg(ModelBuilder& net, int depth) {
  const int early_convs = depth == 11 ? 1 : 2;
  const int late_convs = (depth - 3 - 2 * early_convs) / 3;
  Value x = kImages;
  int module = 0;  // torchvision numbers the ReLUs and the pools too.
  for (const Index filters : {64, 128, 256, 512, 512}) {
    for (int conv = 0; conv < (filters < 256 ? early_convs : late_convs); ++conv, module += 2) {
      x = conv_relu(net, fmt::format("features.{}", module), x, filters, {3, 3});
    }
    x = net.max_pool(x, k2x2Pool);
    ++module;
  }
  x = dense_relu_dropout(net, "classifier.0", x, 4096);
  return net.head("classifier.6", dense_relu_dropout(net, "classifier.3", x, 4096));
}

}  // namespace trainerd::inline models
