#include "tests/gpu/small_models.h"

#include "models/graph/builder.h"

namespace trainerd {
namespace {

// Two blocks whose inputs have two readers, a branch, dropout, and channels off the pack's width.
Model build_residual(const std::string& name, const ModelOptions& options) {
  ModelBuilder net(name, options);
  const auto unit = [&](const std::string& layer, Value x, Index filters, Index stride = 1) {
    const Conv conv{.filters = filters, .window = net.window(x, {3, 3, stride})};
    return net.batch_norm(layer + ".bn", net.conv(layer, x, conv, {}));
  };
  Value x = net.relu(unit("stem", kImages, 12));
  for (const std::string block : {"a", "b", "c"}) {
    x = net.relu(net.add(unit(block + "2", net.relu(unit(block + "1", x, 8)), 12), x));
  }
  x = net.concat({net.relu(unit("down", x, 16, 2)), net.max_pool(x, {3, 3, 2})});
  return net.finish(
      net.dense("fc", net.dropout(net.global_average(x), {0.25F}), options.classes, {}));
}

// An inverted residual with a gate, and then a transformer block with tokens and resized positions.
Model build_hybrid(const std::string& name, const ModelOptions& options) {
  constexpr Index kWidth = 12;
  ModelBuilder net(name, options);
  const auto activate = [&](Activation::Kind kind, Value x) {
    return net.apply(Activation{kind}, {x});
  };
  const auto conv = [&](const char* layer, Value x, Index filters, WindowShape window,
                        Index groups) {
    return net.conv(layer, x, {filters, net.window(x, window), groups, true}, {});
  };
  const auto learned = [&](const char* layer, Shape shape) {
    return net.learned(layer, {shape.sample_size()}, {shape}, {Init::Kind::normal, 0.5});
  };
  const auto dense = [&](const char* layer, Value x, Index units) {
    return net.apply(layer, TokenDense{units}, {x});
  };
  Value x = conv("stem", kImages, 16, {3, 3}, 1);
  x = activate(Activation::Kind::silu,
               net.batch_norm("bn", conv("depthwise", x, 16, {3, 3, 2}, 16)));
  const Value gate = conv("gate", net.apply(Mean{}, {x}), 16, {1, 1}, 1);
  x = net.apply(Multiply{}, {x, activate(Activation::Kind::sigmoid, gate)});
  x = conv("project", conv("grouped", x, 16, {3, 3}, 4), kWidth, {1, 1}, 1);
  const Shape grid = net.shape(x);
  x = net.add(x, net.apply(Resize{grid.h, grid.w}, {learned("positions", {1, kWidth, 3, 3})}));
  x = net.apply(Reshape{{1, kWidth, grid.pixels(), 1}}, {x});
  x = net.apply(Concat{SampleAxis::rows}, {learned("token", {1, kWidth}), x});
  Value branch = net.apply(Attention{2}, {dense("qkv", net.layer_norm("norm", x), 3 * kWidth)});
  branch = activate(Activation::Kind::gelu, dense("projection", branch, kWidth));
  branch = net.apply(Multiply{}, {branch, learned("scale", {1, kWidth})});
  x = net.add(x, net.apply(DropPath{0.3F}, {branch}));
  branch = dense("fc1", net.layer_norm("norm2", x), 2 * kWidth);
  x = net.add(x, dense("fc2", activate(Activation::Kind::gelu, branch), kWidth));
  return net.finish(
      net.dense("fc", net.apply(Slice{SampleAxis::rows, {0, 1}}, {x}), options.classes, {}));
}

// This has the stem and two blocks of a ResNet-50, and then a layer of a MobileNetV2.
Model build_bottleneck(const std::string& name, const ModelOptions& options) {
  ModelBuilder net(name, options);
  const auto unit = [&](const std::string& layer, Value x, Index filters, Index size,
                        Index stride = 1) {
    const Conv conv{filters, net.window(x, {size, size, stride, Padding::symmetric})};
    return net.batch_norm(layer + ".bn", net.conv(layer, x, conv, {}));
  };
  Value x = net.max_pool(net.relu(unit("stem", kImages, 8, 7, 2)), {3, 3, 2});
  for (const std::string block : {"a", "b"}) {
    const Value branch = net.relu(unit(block + "2", net.relu(unit(block + "1", x, 8, 1)), 8, 3));
    const Value last = unit(block + "3", branch, 20, 1);
    x = net.relu(net.add(last, block == "a" ? unit("shortcut", x, 20, 1) : x));
  }
  x = net.relu(unit("capped", x, 12, 1), Relu{1.5F});
  return net.finish(net.dense("fc", net.global_average(x), options.classes, {}));
}

}  // namespace

Model build_small_model(const std::string& name, Index side) {
  const ModelOptions options{{1, 3, side, side}, kSmallClasses};
  return name == "residual"     ? build_residual(name, options)
         : name == "bottleneck" ? build_bottleneck(name, options)
         : name == "hybrid"     ? build_hybrid(name, options)
                                : zoo_entry(name).builder(name, options);
}

}  // namespace trainerd
