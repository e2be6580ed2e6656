// This file builds DenseNet, which is the same in timm and in torchvision.

#include <array>

#include "models/zoo/networks.h"

namespace trainerd::inline models {
namespace {

struct DenseNet {
  const char* name;
  Index growth;  // Each layer adds this many channels.
  std::array<int, 4> layers;
};

constexpr std::array<DenseNet, 4> kSizes{{
    {"densenet121", 32, {6, 12, 24, 16}},
    {"densenet161", 48, {6, 12, 36, 24}},
    {"densenet169", 32, {6, 12, 32, 32}},
    {"densenet201", 32, {6, 12, 48, 32}},
}};

Value conv(ModelBuilder& net, const std::string& name, Value x, Index filters, Index size,
           Index stride = 1) {
  const Window window = net.window(x, {size, size, stride, Padding::symmetric});
  return net.conv(name, x, {filters, window}, {Init::Kind::normal, 2});
}

Value build_densenet(ModelBuilder& net, const DenseNet& kind) {
  const auto norm_relu = [&](const std::string& name, Value x) {
    return net.relu(net.batch_norm(name, x));
  };
  Value x = conv(net, "features.conv0", kImages, 2 * kind.growth, 7, 2);
  x = net.max_pool(norm_relu("features.norm0", x), {3, 3, 2, Padding::symmetric});
  for (int block = 0; block < std::ssize(kind.layers); ++block) {
    if (block > 0) {
      const std::string name = fmt::format("features.transition{}.", block);
      x = conv(net, name + "conv", norm_relu(name + "norm", x), net.shape(x).c / 2, 1);
      x = net.average_pool(x, k2x2Pool);
    }
    for (int layer = 1; layer <= kind.layers.at(block); ++layer) {
      const std::string name = fmt::format("features.denseblock{}.denselayer{}.", block + 1, layer);
      const Value y = conv(net, name + "conv1", norm_relu(name + "norm1", x), 4 * kind.growth, 1);
      x = net.concat({x, conv(net, name + "conv2", norm_relu(name + "norm2", y), kind.growth, 3)});
    }
  }
  x = net.apply(Mean{}, {norm_relu("features.norm5", x)});
  return net.head("classifier", net.optional_dropout(x), kPyTorchDefault);
}

}  // namespace

void add_densenets(std::vector<ModelSpec>& all) {
  for (const DenseNet& kind : kSizes)
    all.push_back({kind.name, builder_of(build_densenet, kind), "imagenet", rgb(224), 32, 32});
}

}  // namespace trainerd::inline models
