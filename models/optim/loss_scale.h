// This is dynamic loss scaling, like PyTorch's GradScaler. fp16 cannot hold small gradients, so the
// loss is multiplied by the largest power of two at which the big ones do not overflow.
#pragma once

#include "base/index.h"

namespace trainerd::inline models {

struct LossScale {
  static constexpr int kMaxExponent = 24;
  static constexpr Index kStepsBeforeGrowing = 1000;

  int exponent = 16;
  Index good_steps = 0;

  float factor() const { return static_cast<float>(1 << exponent); }
  bool can_shrink() const { return exponent > 0; }

  LossScale after_overflow() const { return {exponent - 1, 0}; }
  LossScale after_good_step() const {
    if (good_steps + 1 < kStepsBeforeGrowing) return {exponent, good_steps + 1};
    return {std::min(exponent + 1, kMaxExponent), 0};
  }
};

}  // namespace trainerd::inline models
