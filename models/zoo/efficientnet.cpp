// This file builds timm's EfficientNets and MobileNets, which are made of the same blocks.

#include <algorithm>
#include <array>
#include <cmath>

#include "models/zoo/networks.h"

namespace trainerd::inline models {
namespace {

constexpr Activation kSilu{Activation::Kind::silu};
constexpr Activation kHardSwish{Activation::Kind::hard_swish};
constexpr Activation kHardSigmoid{Activation::Kind::hard_sigmoid};

// These are the kinds of block. An inverted residual is an expanding 1x1 convolution, a depthwise
// one and a projecting 1x1. A separable block lacks the first, and a fused one joins the first two.
enum Form { plain, separable, inverted, fused };
enum Option { none = 0, se = 1, relu = 2 };

// Only the first of these blocks has the stride.
struct Blocks {
  Form form;
  int count;
  Index kernel;
  Index stride;
  double expansion;
  Index filters;
  int options = none;
};
using Stage = std::vector<Blocks>;

struct Network {
  Index stem;
  std::vector<Stage> stages;
  Index features;
  Op activation;
  bool is_mobilenet_v3 = false;     // It has its own squeeze-excitation and head.
  bool is_from_tensorflow = false;  // It has SAME padding, and an epsilon of 1e-3.
};

// This gives the nearest multiple of 8 that is at most a tenth less.
Index rounded_channels(double channels) {
  const Index nearest = std::max<Index>(static_cast<Index>(channels + 4) / 8 * 8, 8);
  return static_cast<double>(nearest) < 0.9 * channels ? nearest + 8 : nearest;
}

Network efficientnet(double width, double depth) {
  Network network{rounded_channels(32 * width),
                  {{{separable, 1, 3, 1, 1, 16, se}},
                   {{inverted, 2, 3, 2, 6, 24, se}},
                   {{inverted, 2, 5, 2, 6, 40, se}},
                   {{inverted, 3, 3, 2, 6, 80, se}},
                   {{inverted, 3, 5, 1, 6, 112, se}},
                   {{inverted, 4, 5, 2, 6, 192, se}},
                   {{inverted, 1, 3, 1, 6, 320, se}}},
                  rounded_channels(1280 * width),
                  kSilu};
  for (Stage& stage : network.stages) {
    stage[0].count = static_cast<int>(std::ceil(stage[0].count * depth));
    stage[0].filters = rounded_channels(static_cast<double>(stage[0].filters) * width);
  }
  return network;
}

Network efficientnet_v2_small() {
  return {24,
          {{{plain, 2, 3, 1, 1, 24}},
           {{fused, 4, 3, 2, 4, 48}},
           {{fused, 4, 3, 2, 4, 64}},
           {{inverted, 6, 3, 2, 4, 128, se}},
           {{inverted, 9, 3, 1, 6, 160, se}},
           {{inverted, 15, 3, 2, 6, 256, se}}},
          1280,
          kSilu};
}

Network mobilenet_v2() {
  return {32,
          {{{separable, 1, 3, 1, 1, 16}},
           {{inverted, 2, 3, 2, 6, 24}},
           {{inverted, 3, 3, 2, 6, 32}},
           {{inverted, 4, 3, 2, 6, 64}},
           {{inverted, 3, 3, 1, 6, 96}},
           {{inverted, 3, 3, 2, 6, 160}},
           {{inverted, 1, 3, 1, 6, 320}}},
          1280,
          Relu{6}};
}

Network mobilenet_v3_small() {
  return {16,
          {{{separable, 1, 3, 2, 1, 16, se | relu}},
           {{inverted, 1, 3, 2, 4.5, 24, relu}, {inverted, 1, 3, 1, 3.67, 24, relu}},
           {{inverted, 1, 5, 2, 4, 40, se}, {inverted, 2, 5, 1, 6, 40, se}},
           {{inverted, 2, 5, 1, 3, 48, se}},
           {{inverted, 3, 5, 2, 6, 96, se}},
           {{plain, 1, 1, 1, 1, 576}}},
          1024,
          kHardSwish,
          true};
}

Network mobilenet_v3_large() {
  return {16,
          {{{separable, 1, 3, 1, 1, 16, relu}},
           {{inverted, 1, 3, 2, 4, 24, relu}, {inverted, 1, 3, 1, 3, 24, relu}},
           {{inverted, 3, 5, 2, 3, 40, se | relu}},
           {{inverted, 1, 3, 2, 6, 80}, {inverted, 1, 3, 1, 2.5, 80}, {inverted, 2, 3, 1, 2.3, 80}},
           {{inverted, 2, 3, 1, 6, 112, se}},
           {{inverted, 3, 5, 2, 6, 160, se}},
           {{plain, 1, 1, 1, 1, 960}}},
          1280,
          kHardSwish,
          true};
}

struct Layer {
  const char* conv;
  const char* norm;
  Index filters;
  Index size = 1;
  Index stride = 1;
  Index groups = 1;
};

Value conv_norm(ModelBuilder& net, const Network& kind, const std::string& prefix, Value x,
                const Layer& layer) {
  const Padding padding = kind.is_from_tensorflow ? Padding::same : Padding::symmetric;
  const Window window = net.window(x, {layer.size, layer.size, layer.stride, padding});
  x = net.conv(prefix + layer.conv, x, {layer.filters, window, layer.groups},
               by_fan_out(window.cells() * layer.filters / layer.groups));
  return net.batch_norm(prefix + layer.norm, x, {kind.is_from_tensorflow ? 1e-3F : 1e-5F});
}

Value branch(ModelBuilder& net, const Network& kind, const std::string& name, Value x,
             const Blocks& block) {
  const Op activation = (block.options & relu) != 0 ? Relu{} : kind.activation;
  const auto linear = [&](const Layer& layer) { return conv_norm(net, kind, name, x, layer); };
  const auto activated = [&](const Layer& layer) { return net.apply(activation, {linear(layer)}); };
  if (block.form == plain)
    return activated({"conv", "bn1", block.filters, block.kernel, block.stride});

  const Index channels = net.shape(x).c;
  const Index width = rounded_channels(static_cast<double>(channels) * block.expansion);
  if (block.form == fused) {
    x = activated({"conv_exp", "bn1", width, block.kernel, block.stride});
    return linear({"conv_pwl", "bn2", block.filters});
  }
  const bool expands = block.form == inverted;
  if (expands) x = activated({"conv_pw", "bn1", width});
  x = activated({"conv_dw", expands ? "bn2" : "bn1", width, block.kernel, block.stride, width});
  if ((block.options & se) != 0) {
    SqueezeExcite squeeze{name + "se.conv_reduce", name + "se.conv_expand", channels / 4, kSilu};
    if (kind.is_mobilenet_v3) {
      squeeze.width = rounded_channels(static_cast<double>(width) / 4);
      squeeze.activation = Relu{};
      squeeze.gate = kHardSigmoid;
    }
    x = squeeze_excite(net, x, squeeze);
  }
  return linear({expands ? "conv_pwl" : "conv_pw", expands ? "bn3" : "bn2", block.filters});
}

Value add_stages(ModelBuilder& net, const Network& kind, Value x) {
  double total = 0;
  for (const Stage& stage : kind.stages) {
    for (const Blocks& blocks : stage) total += blocks.count;
  }
  for (int stage = 0, in_network = 0; stage < std::ssize(kind.stages); ++stage) {
    int in_stage = 0;
    for (Blocks block : kind.stages[stage]) {
      for (int i = 0; i < block.count; ++i, ++in_stage, ++in_network) {
        if (i > 0) block.stride = 1;
        const Value y = branch(net, kind, fmt::format("blocks.{}.{}.", stage, in_stage), x, block);
        const bool has_shortcut = block.stride == 1 && net.shape(x).c == block.filters;
        x = has_shortcut ? net.add(net.drop_path(y, in_network / total), x) : y;
      }
    }
  }
  return x;
}

Value build_network(ModelBuilder& net, const Network& kind) {
  const auto activate = [&](Value x) { return net.apply(kind.activation, {x}); };
  Value x = activate(conv_norm(net, kind, "", kImages, {"conv_stem", "bn1", kind.stem, 3, 2}));
  x = add_stages(net, kind, x);
  if (kind.is_mobilenet_v3) {
    const Conv widen{kind.features, {}, 1, true};
    x = activate(net.conv("conv_head", net.apply(Mean{}, {x}), widen, by_fan_out(kind.features)));
  } else {
    x = activate(conv_norm(net, kind, "", x, {"conv_head", "bn2", kind.features}));
    x = net.apply(Mean{}, {x});
  }
  // timm draws these weights uniformly, up to 1 / sqrt(classes). With few classes that gives large
  // random logits, whose gradients damage pretrained features, so the spread has a limit here.
  const double stddev =
      std::min(1 / std::sqrt(3 * static_cast<double>(net.options().classes)), 0.02);
  return net.head("classifier", net.optional_dropout(x), {Init::Kind::normal, 1, stddev});
}

struct Scaling {
  double width;
  double depth;
  Index side;
  Index tensorflow_side;
};

// These are the rows for B0 to B4.
constexpr std::array<Scaling, 5> kScalings{{
    {1.0, 1.0, 224, 224},
    {1.0, 1.1, 240, 240},
    {1.1, 1.2, 256, 260},
    {1.2, 1.4, 288, 300},
    {1.4, 1.8, 320, 380},
}};

}  // namespace

void add_mobile_networks(std::vector<ModelSpec>& all) {
  const auto add = [&](std::string name, const Network& kind, Index side) {
    all.push_back({.name = std::move(name),
                   .builder = builder_of(build_network, kind),
                   .home_dataset = "imagenet",
                   .input = rgb(side),
                   .smallest_side = 1,
                   .batch_size = side > 260 ? 16 : 32,
                   .family = Family::mobile});
  };
  const auto add_both = [&](const std::string& name, Network kind, Index side, Index tf_side) {
    add(name, kind, side);
    kind.is_from_tensorflow = true;
    add("tf_" + name, kind, tf_side);
  };
  for (int number = 0; const Scaling& row : kScalings) {
    add_both(fmt::format("efficientnet_b{}", number++), efficientnet(row.width, row.depth),
             row.side, row.tensorflow_side);
  }
  add_both("efficientnetv2_s", efficientnet_v2_small(), 288, 300);
  add("mobilenetv2_100", mobilenet_v2(), 224);
  add("mobilenetv3_small_100", mobilenet_v3_small(), 224);
  add("mobilenetv3_large_100", mobilenet_v3_large(), 224);
}

}  // namespace trainerd::inline models
