// This exports a model to ONNX. The graph takes `images`, as uint8 NHWC, scales them itself, and
// gives `logits`, and then `scores` or, for regression, `values`.
#pragma once

#include "base/pixel_scaling.h"
#include "base/task.h"
#include "models/graph/model.h"
#include "models/io/safetensors.h"

namespace trainerd::inline models {

struct OnnxOptions {
  PixelScaling scaling;
  TaskInfo task{};
  bool gives_features = false;  // The graph has a third output, `features`, which the head reads.
};

// The model must not be fused. This throws BadInput if its weights exceed 2 GiB.
std::string as_onnx(const Model& model, std::span<const float> state, const OnnxOptions& options,
                    const Metadata& metadata);

}  // namespace trainerd::inline models
