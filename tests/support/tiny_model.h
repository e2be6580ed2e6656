#pragma once

#include "models/graph/builder.h"

namespace trainerd {

// Every kind of layer, with a residual and a branch. Stored samples of the file formats hold this
// model, so its tensors must not change.
inline Model tiny_model() {
  ModelBuilder net("tiny", {{1, 2, 6, 6}});
  const auto conv = [&](const char* name, Value x, Index filters, bool bias = false) {
    return net.conv(name, x, {.filters = filters, .window = net.window(x, {3, 3}), .bias = bias},
                    {});
  };
  const Value stem = net.relu(conv("stem", kImages, 3, true));
  const Value residual = net.batch_norm("norm", conv("inner", stem, 3));
  const Value block = net.relu(net.add(residual, stem));
  const WindowShape halving{2, 2, 2, Padding::valid};
  const Value joined = net.concat({net.max_pool(block, halving), net.average_pool(stem, halving)});
  const Value hidden =
      net.relu(net.dense("hidden", net.dropout(joined, {0.25F}), 4, {.bias = 0.5}));
  return net.finish(net.dense("head", hidden, 3, {}));
}

}  // namespace trainerd
