// This file builds the ResNets: tf_cnn_benchmarks' and torchvision's, and timm's variants of them.

#include <algorithm>
#include <array>
#include <numeric>

#include "models/zoo/networks.h"

namespace trainerd::inline models {
namespace {

// v1 and v1.5 differ in which convolution of a bottleneck halves the image. v2 has each batch norm
// and ReLU before its convolution. timm's is v1.5 with timm's initialization.
enum Version { v1, v1_5, v2, timm };
// A D network has a stem of three 3x3 convolutions, and shortcuts that average to downsample.
enum Option { none = 0, d = 1, se = 2 };

struct ResNet {
  int depth;
  Version version;
  int options = none;
  // The first stage's bottlenecks have this many groups, with this many channels in each.
  Index groups = 1;
  Index group_width = 64;

  bool has(Option option) const { return (options & option) != 0; }
};

struct TimmResNet {
  const char* name;
  ResNet kind;
  Index side = 224;
};

constexpr std::array<TimmResNet, 18> kTimmResNets{{
    {"resnet18d", {18, timm, d}},
    {"resnet34d", {34, timm, d}},
    {"resnet50d", {50, timm, d}},
    {"resnet101d", {101, timm, d}, 256},
    {"resnet152d", {152, timm, d}, 256},
    {"wide_resnet50_2", {50, timm, none, 1, 128}},
    {"wide_resnet101_2", {101, timm, none, 1, 128}},
    {"resnext50_32x4d", {50, timm, none, 32, 4}},
    {"resnext50d_32x4d", {50, timm, d, 32, 4}},
    {"resnext101_32x4d", {101, timm, none, 32, 4}},
    {"resnext101_32x8d", {101, timm, none, 32, 8}},
    {"resnext101_64x4d", {101, timm, none, 64, 4}},
    {"seresnet18", {18, timm, se}},
    {"seresnet34", {34, timm, se}},
    {"seresnet50", {50, timm, se}},
    {"seresnet101", {101, timm, se}},
    {"seresnet152", {152, timm, se}},
    {"seresnext50_32x4d", {50, timm, se, 32, 4}},
}};

struct Layer {
  Index filters;
  Index size;
  Index stride = 1;
  Index groups = 1;
};

struct Block {
  std::string name;
  std::vector<Layer> layers;
  Index stride;
  double depth;  // It goes from 0 in the network's first block to 1 in its last.
};

Value conv(ModelBuilder& net, const ResNet& kind, const std::string& name, Value x, Layer layer) {
  const Window window = net.window(x, {layer.size, layer.size, layer.stride, Padding::symmetric});
  return net.conv(name, x, {layer.filters, window, layer.groups},
                  kind.version == timm ? by_fan_out(window.cells() * layer.filters) : kUnitGain);
}

Value downsample(ModelBuilder& net, const ResNet& kind, const Block& block, Value x) {
  int module = 0;
  const auto next_name = [&] { return fmt::format("{}.downsample.{}", block.name, module++); };
  Layer layer{block.layers.back().filters, 1, block.stride};
  if (kind.has(d)) {
    if (block.stride > 1)
      x = net.apply(Pool{Pool::Kind::average, net.window(x, k2x2Pool), true}, {x});
    layer.stride = 1;
    ++module;  // timm numbers the pool even where it has none.
  }
  x = conv(net, kind, next_name(), x, layer);
  return kind.version == v2 ? x : net.batch_norm(next_name(), x);
}

Value add_block(ModelBuilder& net, const ResNet& kind, const Block& block, Value input) {
  const bool norms_first = kind.version == v2;
  const auto norm = [&](std::size_t i, Value x) {
    return net.batch_norm(fmt::format("{}.bn{}", block.name, i + 1), x);
  };
  const Value start = norms_first ? net.relu(norm(0, input)) : input;
  Value x = start;
  for (std::size_t i = 0; i < block.layers.size(); ++i) {
    if (i > 0) x = net.relu(norms_first ? norm(i, x) : x);
    x = conv(net, kind, fmt::format("{}.conv{}", block.name, i + 1), x, block.layers[i]);
    if (!norms_first) x = norm(i, x);
  }
  // timm starts the last batch norm's scale at 0, so that the block starts as its shortcut.
  if (kind.version == timm) net.last_parameter(0).init = {};
  const Index filters = net.shape(x).c;
  if (kind.has(se)) {
    const Index width = std::max<Index>(filters / 16, 8);
    x = squeeze_excite(net, x, {block.name + ".se.fc1", block.name + ".se.fc2", width, Relu{}});
  }
  x = net.drop_path(x, block.depth);
  if (net.shape(input).c != filters) input = downsample(net, kind, block, start);
  return norms_first ? net.add(x, input) : net.relu(net.add(x, input));
}

std::vector<Layer> layers_of(const ResNet& kind, bool has_bottlenecks, Index width, Index stride) {
  if (!has_bottlenecks) return {{width, 3, stride}, {width, 3}};
  if (kind.version == v1 || kind.version == v2)
    return {{width, 1, stride}, {width, 3}, {4 * width, 1}};
  const Index inner = width * kind.group_width / 64 * kind.groups;
  return {{inner, 1}, {inner, 3, stride, kind.groups}, {4 * width, 1}};
}

Value add_stages(ModelBuilder& net, const ResNet& kind, Value x, const std::vector<int>& blocks,
                 bool has_bottlenecks) {
  const Index width = net.shape(x).c;
  const double last_block = std::accumulate(blocks.begin(), blocks.end(), -1);
  for (int stage = 0, in_network = 0; stage < std::ssize(blocks); ++stage) {
    for (int i = 0; i < blocks[stage]; ++i, ++in_network) {
      const Index stride = stage > 0 && i == 0 ? 2 : 1;
      const Block block{fmt::format("layer{}.{}", stage + 1, i),
                        layers_of(kind, has_bottlenecks, width << stage, stride), stride,
                        in_network / last_block};
      x = add_block(net, kind, block, x);
    }
  }
  if (kind.version == timm)
    return net.head("fc", net.optional_dropout(net.apply(Mean{}, {x})), kPyTorchDefault);
  if (kind.version == v2) x = net.relu(net.batch_norm("norm", x));
  return net.head("fc", net.global_average(x));
}

std::vector<int> blocks_at(int depth) {
  if (depth == 18) return {2, 2, 2, 2};
  if (depth == 101) return {3, 4, 23, 3};
  if (depth == 152) return {3, 8, 36, 3};
  return {3, 4, 6, 3};
}

Value build_cifar_resnet(ModelBuilder& net, const ResNet& kind) {
  const Value x = net.relu(net.batch_norm("bn1", conv(net, kind, "conv1", kImages, {16, 3})));
  return add_stages(net, kind, x, std::vector(3, (kind.depth - 2) / 6), false);
}

Value stem_convs(ModelBuilder& net, const ResNet& kind) {
  if (!kind.has(d)) return conv(net, kind, "conv1", kImages, {64, 7, 2});
  Value x = net.relu(net.batch_norm("conv1.1", conv(net, kind, "conv1.0", kImages, {32, 3, 2})));
  x = net.relu(net.batch_norm("conv1.4", conv(net, kind, "conv1.3", x, {32, 3})));
  return conv(net, kind, "conv1.6", x, {64, 3});
}

Value build_resnet(ModelBuilder& net, const ResNet& kind) {
  Value x = net.relu(net.batch_norm("bn1", stem_convs(net, kind)));
  // The padding is torchvision's, so that its model computes the same from our weights.
  x = net.max_pool(x, {3, 3, 2, Padding::symmetric});
  return add_stages(net, kind, x, blocks_at(kind.depth), kind.depth >= 50);
}

}  // namespace

void add_resnets(std::vector<ModelSpec>& all) {
  for (const int depth : {20, 32, 44, 56, 110}) {
    for (const auto& [suffix, version] : {std::pair("", v1), {"_v2", v2}}) {
      all.push_back({fmt::format("resnet{}{}", depth, suffix),
                     builder_of(build_cifar_resnet, ResNet{depth, version}), "cifar10", rgb(32), 1,
                     128});
    }
  }
  const auto add = [&](std::string name, const ResNet& kind, Index side) {
    all.push_back({std::move(name), builder_of(build_resnet, kind), "imagenet", rgb(side), 1,
                   kind.depth > 50 ? 32 : 64});
  };
  for (const int depth : {18, 34, 50, 101, 152}) {
    for (const auto& [suffix, version] : {std::pair("", v1), {"_v1.5", v1_5}, {"_v2", v2}}) {
      if (version == v1_5 && depth < 50) continue;
      add(fmt::format("resnet{}{}", depth, suffix), {depth, version}, 224);
    }
  }
  for (const TimmResNet& row : kTimmResNets) add(row.name, row.kind, row.side);
}

}  // namespace trainerd::inline models
