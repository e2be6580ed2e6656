// These tables hold the ONNX ops that trainerd imports, and docs/onnx.md lists them. The functions
// below them are steps that several ops share. All throw BadInput.
#pragma once

#include "models/import/call.h"

namespace trainerd::importer {

// These apply when all inputs are constants, and take priority over the other three.
const OpTable& constant_ops();
const OpTable& shape_ops();
const OpTable& elementwise_ops();
const OpTable& layer_ops();

// A sequence is copied at each step, so its length is limited.
constexpr Index kMaxSequenceLength = 1024;

// The rest of these are in shape_ops.cpp.
Tensor reshape(const Call& call, const Tensor& tensor, const Dims& dims);
View swap_last_axes(View view);
// `pads` has the padding before each axis, and then that after each axis.
Tensor pad(const Call& call, Tensor tensor, const Dims& pads, double value);
// Returns the `pads` of a Pad node for all of its input's axes.
Dims pads_of(const Call& call);

// A BatchPlace says where the batch lies among the factors of one or more axes, as it does in
// [batch * heads].
struct BatchPlace {
  // Of several tensors that meet in an op, one with no batch factor is repeated for each sample.
  explicit BatchPlace(const std::vector<Factors>& meeting);

  // Returns the factors of one sample.
  Factors without_batch(const Factors& factors) const;
  // This is the reverse, for a layer that holds the sample's factors together, at `stride`.
  Factors with_batch(Index stride) const;
  Index sample_size() const { return outer * inner; }

  Index outer = 1;
  Factors batch;
  Index inner = 1;
};

// These are in elementwise_ops.cpp. The first computes x * factor + offset.
View scale(const Call& call, const View& x, double factor, double offset = 0);
View add(const Call& call, const View& first, const View& second);
// Takes a positive factor off a view, if it has one, and multiplies `factor` by it.
View unscaled(const Call& call, const View& view, double& factor);

// This is in layer_ops.cpp. It returns nothing unless a Div is the end of a layer norm that an
// exporter or a module has spelled out. The layer still lacks its weight and its bias.
std::optional<View> spelled_out_layer_norm(const Call& division);

}  // namespace trainerd::importer
