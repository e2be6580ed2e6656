#pragma once

#include <fmt/core.h>

#include "models/builder.h"
#include "models/zoo.h"

namespace trainerd {

struct ResNet {
  // v1 and v1.5 differ in which convolution of a bottleneck halves the image. v2 has each batch
  // norm and ReLU before its convolution.
  enum Version { v1, v1_5, v2 };
  int depth;
  Version version;
};

// Layers carry the names of torchvision's modules where it has the model, and else of timm's.

Model build_mlp(const std::string& name, const ModelOptions& options);
Model build_trivial(const std::string& name, const ModelOptions& options);
Model build_lenet(const std::string& name, const ModelOptions& options);
Model build_alexnet(const std::string& name, const ModelOptions& options);
Model build_overfeat(const std::string& name, const ModelOptions& options);
Model build_small_vgg(const std::string& name, const ModelOptions& options);
Model build_vgg(const std::string& name, const ModelOptions& options, int depth);
Model build_googlenet(const std::string& name, const ModelOptions& options);
Model build_inception3(const std::string& name, const ModelOptions& options);
Model build_inception4(const std::string& name, const ModelOptions& options);
Model build_mobilenet(const std::string& name, const ModelOptions& options);
Model build_cifar_resnet(const std::string& name, const ModelOptions& options, ResNet kind);
Model build_resnet(const std::string& name, const ModelOptions& options, ResNet kind);

constexpr WeightInit kUnitGain{.gain = 1};
constexpr WeightInit kReluGain{.gain = 2};
constexpr WindowShape kHalving{2, 2, 2, Padding::valid};

// With no batch norm, a smaller gain would fade the signal away.
inline Value conv_relu(ModelBuilder& net, const std::string& name, Value x, Index filters,
                       const WindowShape& window) {
  return net.relu(net.conv(
      name, x, {.filters = filters, .window = net.window(x, window), .bias = true}, kReluGain));
}

inline Value dense_relu_dropout(ModelBuilder& net, const std::string& name, Value x, Index units) {
  return net.dropout(net.relu(net.dense(name, x, units, kReluGain)), {0.5F});
}

}  // namespace trainerd
