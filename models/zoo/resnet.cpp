#include <fmt/core.h>

#include <array>

#include "models/zoo/networks.h"

namespace trainerd {
namespace {

// Which convolution of a block halves the image: the only difference between v1 and v1.5.
enum class StrideOn { first, middle };

Value conv_norm(ModelBuilder& net, const std::string& conv, const std::string& norm, Value x,
                Index filters, Index size, Index stride) {
  const Conv op{filters, net.window(x, {size, size, stride, Padding::symmetric})};
  return net.batch_norm(norm, net.conv(conv, x, op, kUnitGain));
}

Value join_shortcut(ModelBuilder& net, const std::string& name, Value x, Value input,
                    Index stride) {
  if (const Index filters = net.shape(x).c; net.shape(input).c != filters) {
    input =
        conv_norm(net, name + ".downsample.0", name + ".downsample.1", input, filters, 1, stride);
  }
  return net.relu(net.add(x, input));
}

Value bottleneck(ModelBuilder& net, const std::string& name, Value input, Index width, Index stride,
                 StrideOn stride_on) {
  const auto unit = [&](int number, Value x, Index filters, Index size, Index step) {
    return conv_norm(net, fmt::format("{}.conv{}", name, number),
                     fmt::format("{}.bn{}", name, number), x, filters, size, step);
  };
  Value x = net.relu(unit(1, input, width, 1, stride_on == StrideOn::first ? stride : 1));
  x = net.relu(unit(2, x, width, 3, stride_on == StrideOn::middle ? stride : 1));
  return join_shortcut(net, name, unit(3, x, 4 * width, 1, 1), input, stride);
}

Value basic_block(ModelBuilder& net, const std::string& name, Value input, Index width,
                  Index stride) {
  Value x = net.relu(conv_norm(net, name + ".conv1", name + ".bn1", input, width, 3, stride));
  x = conv_norm(net, name + ".conv2", name + ".bn2", x, width, 3, 1);
  return join_shortcut(net, name, x, input, stride);
}

Model build_resnet(const std::string& name, const ModelOptions& options, StrideOn stride_on) {
  constexpr std::array kBlocks{3, 4, 6, 3};
  ModelBuilder net(name, options.input);
  Value x = net.relu(conv_norm(net, "conv1", "bn1", kImages, 64, 7, 2));
  // Padded as in torchvision, so that its model computes the same from our weights.
  x = net.max_pool(x, {3, 3, 2, Padding::symmetric});
  for (int stage = 0; stage < std::ssize(kBlocks); ++stage) {
    for (int block = 0; block < kBlocks[stage]; ++block) {
      x = bottleneck(net, fmt::format("layer{}.{}", stage + 1, block), x, Index{64} << stage,
                     stage > 0 && block == 0 ? 2 : 1, stride_on);
    }
  }
  return net.finish(net.dense("fc", net.global_average(x), options.classes, kUnitGain));
}

}  // namespace

Model build_resnet20(const std::string& name, const ModelOptions& options) {
  constexpr int kStages = 3;
  constexpr int kBlocks = 3;
  ModelBuilder net(name, options.input);
  Value x = net.relu(conv_norm(net, "conv1", "bn1", kImages, 16, 3, 1));
  for (int stage = 0; stage < kStages; ++stage) {
    for (int block = 0; block < kBlocks; ++block) {
      x = basic_block(net, fmt::format("layer{}.{}", stage + 1, block), x, Index{16} << stage,
                      stage > 0 && block == 0 ? 2 : 1);
    }
  }
  return net.finish(net.dense("fc", net.global_average(x), options.classes, kUnitGain));
}

Model build_resnet50(const std::string& name, const ModelOptions& options) {
  return build_resnet(name, options, StrideOn::first);
}

Model build_resnet50_v1_5(const std::string& name, const ModelOptions& options) {
  return build_resnet(name, options, StrideOn::middle);
}

}  // namespace trainerd
