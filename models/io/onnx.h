// This exports a model to ONNX. The graph takes `images`, as uint8 NHWC, scales them itself, and
// gives `logits` and `scores`.
#pragma once

#include "base/pixel_scaling.h"
#include "models/graph/model.h"
#include "models/io/safetensors.h"

namespace trainerd::inline models {

// The model must not be fused. This throws BadInput if its weights exceed 2 GiB.
std::string as_onnx(const Model& model, std::span<const float> state, PixelScaling scaling,
                    const Metadata& metadata);

}  // namespace trainerd::inline models
