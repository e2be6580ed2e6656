// Gradients are all-reduced in buckets, so that those of the last layers travel while the backward
// pass goes on. This file sizes buckets for the network, and picks the layers that send factors.
#pragma once

#include "comm/reducer.h"
#include "kernels/backend.h"
#include "models/graph/model.h"

namespace trainerd::train {

struct NetworkSpeed {
  double latency_seconds;
  double bytes_per_second;
};

// This collective measures latency and bandwidth by timing all-reduces of a few values and of all
// of `scratch`. All workers get the same answer. `scratch` is in the back end's memory, and is
// zeroed. `wait` waits until the back end has finished.
NetworkSpeed measure_network(Reducer& reducer, const Backend& backend, std::span<float> scratch,
                             const std::function<void()>& wait);

// A GPU computes a whole gradient almost for free, and all-reduces it behind the rest of the
// backward pass. It multiplies factors out afterwards, with a slower kernel. These speeds compare
// the two.
struct OverlapSpeeds {
  double bytes_per_second;
  double backward_flops;
  double factor_flops;
  Index overlapped_samples;  // All-reduces run behind the backward pass of this many samples.
};

// These decide whether a dense layer sends its factors in place of its gradient.
struct FactorCosts {
  Index batch_size = 0;       // This is the global batch size. With 0 no layer is factored.
  Index own_samples = 0;      // A worker would multiply the rows of these anyway.
  double flops_per_byte = 0;  // This is its speed over the network's. 0 means a fast network.
  Index weight_bytes = kFloatBytes;        // One gradient takes this much on the wire.
  std::optional<OverlapSpeeds> overlap{};  // If set, it replaces own_samples and flops_per_byte.
};

struct Bucket {
  Range range;
  const Node* factored = nullptr;  // If set, the range holds this dense layer's weights.
};

// Returns the last layers' buckets first. All workers must pass the same arguments.
std::vector<Bucket> buckets_of(const Model& model, const FactorCosts& costs,
                               std::optional<NetworkSpeed> network);

// Larger buckets would grow MPI's own buffers.
constexpr Index kMaxBucketBytes = Index{16} << 20;

}  // namespace trainerd::train
