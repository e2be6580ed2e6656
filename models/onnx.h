#pragma once

#include "base/pixel_scaling.h"
#include "models/model.h"
#include "models/safetensors.h"

namespace trainerd {

// The graph takes `images`, bytes as [batch, height, width, channels], and scales them itself. It
// gives `logits` and `scores`. The model must not be fused. Throws BadInput past 2 GiB.
std::string as_onnx(const Model& model, std::span<const float> state, PixelScaling scaling,
                    const Metadata& metadata);

}  // namespace trainerd
