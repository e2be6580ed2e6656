// This file builds timm's ConvNeXt.

#include <array>

#include "models/zoo/networks.h"

namespace trainerd::inline models {
namespace {

struct ConvNext {
  const char* name;
  Index width;      // Each later stage is twice as wide.
  int outer_depth;  // Every stage but the third has this many blocks.
  int third_depth;
  bool mlp_is_convs;  // The state dict has the MLPs as 1x1 convolutions.
};

constexpr std::array<ConvNext, 8> kSizes{{
    {"convnext_atto", 40, 2, 6, true},
    {"convnext_femto", 48, 2, 6, true},
    {"convnext_pico", 64, 2, 6, true},
    {"convnext_nano", 80, 2, 8, true},
    {"convnext_tiny", 96, 3, 9, false},
    {"convnext_small", 96, 3, 27, false},
    {"convnext_base", 128, 3, 27, false},
    {"convnext_large", 192, 3, 27, false},
}};

Value downsample(ModelBuilder& net, const std::string& name, Value x, Index filters, Index factor) {
  const Window window = net.window(x, {factor, factor, factor, Padding::valid});
  return net.conv(name, x, {filters, window, 1, true}, kTransformerInit);
}

Value branch(ModelBuilder& net, const std::string& name, Value x, bool mlp_is_convs) {
  const Index width = net.shape(x).c;
  const auto dense = [&](const char* layer, Value input, Index units) {
    const TokenDense op{units};
    return net.apply(name + layer, mlp_is_convs ? Op(op.as_conv()) : Op(op), {input},
                     kTransformerInit);
  };
  x = net.conv(name + "conv_dw", x, {width, net.window(x, {7, 7}), width, true}, kTransformerInit);
  x = dense("mlp.fc1", net.layer_norm(name + "norm", x), 4 * width);
  x = dense("mlp.fc2", net.apply(kGelu, {x}), width);
  return layer_scale(net, name + "gamma", x, 1e-6);
}

Value build_convnext(ModelBuilder& net, const ConvNext& kind) {
  const double last_block = 3 * kind.outer_depth + kind.third_depth - 1;
  Value x = net.layer_norm("stem.1", downsample(net, "stem.0", kImages, kind.width, 4));
  for (int stage = 0, block = 0; stage < 4; ++stage) {
    const std::string name = fmt::format("stages.{}.", stage);
    if (stage > 0) {
      x = net.layer_norm(name + "downsample.0", x);
      x = downsample(net, name + "downsample.1", x, kind.width << stage, 2);
    }
    for (int i = 0; i < (stage == 2 ? kind.third_depth : kind.outer_depth); ++i, ++block) {
      const Value change = branch(net, fmt::format("{}blocks.{}.", name, i), x, kind.mlp_is_convs);
      x = net.add(net.drop_path(change, block / last_block), x);
    }
  }
  x = net.layer_norm("head.norm", net.apply(Mean{}, {x}));
  return net.head("head.fc", net.optional_dropout(x), kTransformerInit);
}

}  // namespace

void add_convnexts(std::vector<ModelSpec>& all) {
  for (const ConvNext& kind : kSizes) {
    all.push_back({.name = kind.name,
                   .builder = builder_of(build_convnext, kind),
                   .home_dataset = "imagenet",
                   .input = rgb(224),
                   .smallest_side = 32,
                   .batch_size = kind.width > 96 ? 16 : 32,
                   .family = Family::convnext});
  }
}

}  // namespace trainerd::inline models
