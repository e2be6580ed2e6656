// This header declares the zoo's networks, and the parts that several of them share. Layers have
// the names of timm's modules or of torchvision's, so that their state dicts fit.
#pragma once

#include <fmt/core.h>

#include "models/graph/builder.h"

namespace trainerd::inline models {

// Each of these adds the layers of one network to a builder, and returns the logits.
Value build_mlp(ModelBuilder& net);
Value build_trivial(ModelBuilder& net);
Value build_lenet(ModelBuilder& net);
Value build_alexnet(ModelBuilder& net);
Value build_overfeat(ModelBuilder& net);
Value build_small_vgg(ModelBuilder& net);
Value build_vgg(ModelBuilder& net, int depth);
Value build_googlenet(ModelBuilder& net);
Value build_inception3(ModelBuilder& net);
Value build_inception4(ModelBuilder& net);
Value build_mobilenet(ModelBuilder& net);

// Each of these appends all the sizes of a family.
void add_resnets(std::vector<ModelSpec>& all);
void add_densenets(std::vector<ModelSpec>& all);
void add_mobile_networks(std::vector<ModelSpec>& all);
void add_convnexts(std::vector<ModelSpec>& all);
void add_transformers(std::vector<ModelSpec>& all);

template <class Build, class... Variant>
auto builder_of(Build add_layers, const Variant&... variant) {
  return [=](const std::string& name, const ModelOptions& options) {
    ModelBuilder net(name, options);
    return net.finish(add_layers(net, variant...));
  };
}

constexpr Shape rgb(Index side) { return {1, 3, side, side}; }

constexpr WeightInit kUnitGain{.gain = 1};
constexpr WeightInit kReluGain{.gain = 2};
constexpr WeightInit kTransformerInit{.kind = Init::Kind::normal, .stddev = 0.02};
// This has the variance of the uniform distribution that PyTorch's layers start with.
constexpr WeightInit kPyTorchDefault{.kind = Init::Kind::normal, .gain = 1.0 / 3};
// This is He initialization in its fan-out mode.
WeightInit by_fan_out(Index fan_out);

constexpr WindowShape k2x2Pool{2, 2, 2, Padding::valid};
constexpr Activation kGelu{Activation::Kind::gelu};

// This multiplies each channel by a learned factor.
Value layer_scale(ModelBuilder& net, const std::string& name, Value x, double start);

// Squeeze-excitation multiplies each channel by a gate, which two 1x1 convolutions compute from the
// means of the channels.
struct SqueezeExcite {
  std::string reduce_name;
  std::string expand_name;
  Index width;  // The first convolution has this many filters.
  Op activation;
  Activation gate{Activation::Kind::sigmoid};
};
Value squeeze_excite(ModelBuilder& net, Value x, const SqueezeExcite& block);

// With no batch norm, a smaller gain would fade the signal away.
inline Value conv_relu(ModelBuilder& net, const std::string& name, Value x, Index filters,
                       const WindowShape& window) {
  return net.relu(net.conv(
      name, x, {.filters = filters, .window = net.window(x, window), .bias = true}, kReluGain));
}

inline Value dense_relu_dropout(ModelBuilder& net, const std::string& name, Value x, Index units) {
  return net.dropout(net.relu(net.dense(name, x, units, kReluGain)), {0.5F});
}

}  // namespace trainerd::inline models
