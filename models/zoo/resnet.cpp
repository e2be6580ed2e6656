#include <array>

#include "models/zoo/networks.h"

namespace trainerd {
namespace {

struct Layer {
  Index filters;
  Index size;
  Index stride = 1;
};

Value conv(ModelBuilder& net, const std::string& name, Value x, Layer layer) {
  const WindowShape window{layer.size, layer.size, layer.stride, Padding::symmetric};
  return net.conv(name, x, {layer.filters, net.window(x, window)}, kUnitGain);
}

Value block(ModelBuilder& net, const std::string& name, Value input,
            const std::vector<Layer>& layers, Index stride, ResNet::Version version) {
  const bool norms_first = version == ResNet::v2;
  const auto norm = [&](std::size_t i, Value x) {
    return net.batch_norm(fmt::format("{}.bn{}", name, i + 1), x);
  };
  const Value start = norms_first ? net.relu(norm(0, input)) : input;
  Value x = start;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    if (i > 0) x = net.relu(norms_first ? norm(i, x) : x);
    x = conv(net, fmt::format("{}.conv{}", name, i + 1), x, layers[i]);
    if (!norms_first) x = norm(i, x);
  }
  if (const Index filters = net.shape(x).c; net.shape(input).c != filters) {
    input = conv(net, name + ".downsample.0", start, {filters, 1, stride});
    if (!norms_first) input = net.batch_norm(name + ".downsample.1", input);
  }
  return norms_first ? net.add(x, input) : net.relu(net.add(x, input));
}

std::vector<Layer> layers_of(ResNet kind, bool has_bottlenecks, Index width, Index stride) {
  if (!has_bottlenecks) return {{width, 3, stride}, {width, 3}};
  if (kind.version == ResNet::v1_5) return {{width, 1}, {width, 3, stride}, {4 * width, 1}};
  return {{width, 1, stride}, {width, 3}, {4 * width, 1}};
}

Model with_stages(ModelBuilder& net, Value x, const std::vector<int>& blocks, ResNet kind,
                  bool has_bottlenecks, Index classes) {
  const Index width = net.shape(x).c;
  for (int stage = 0; stage < std::ssize(blocks); ++stage) {
    for (int i = 0; i < blocks[stage]; ++i) {
      const Index stride = stage > 0 && i == 0 ? 2 : 1;
      x = block(net, fmt::format("layer{}.{}", stage + 1, i), x,
                layers_of(kind, has_bottlenecks, width << stage, stride), stride, kind.version);
    }
  }
  if (kind.version == ResNet::v2) x = net.relu(net.batch_norm("norm", x));
  return net.finish(net.dense("fc", net.global_average(x), classes, kUnitGain));
}

std::vector<int> blocks_at(int depth) {
  if (depth == 18) return {2, 2, 2, 2};
  if (depth == 101) return {3, 4, 23, 3};
  if (depth == 152) return {3, 8, 36, 3};
  return {3, 4, 6, 3};
}

}  // namespace

Model build_cifar_resnet(const std::string& name, const ModelOptions& options, ResNet kind) {
  ModelBuilder net(name, options);
  const Value x = net.relu(net.batch_norm("bn1", conv(net, "conv1", kImages, {16, 3})));
  return with_stages(net, x, std::vector(3, (kind.depth - 2) / 6), kind, false, options.classes);
}

Model build_resnet(const std::string& name, const ModelOptions& options, ResNet kind) {
  ModelBuilder net(name, options);
  Value x = net.relu(net.batch_norm("bn1", conv(net, "conv1", kImages, {64, 7, 2})));
  // Padded as in torchvision, so that its model computes the same from our weights.
  x = net.max_pool(x, {3, 3, 2, Padding::symmetric});
  return with_stages(net, x, blocks_at(kind.depth), kind, kind.depth >= 50, options.classes);
}

}  // namespace trainerd
