#pragma once

#include "base/index.h"

namespace trainerd {

// fp16 cannot hold small gradients, so the loss is multiplied by as much as the large ones bear.
// The factor is a power of two, which comes out again exactly.
struct LossScale {
  static constexpr int kMostExponent = 24;
  static constexpr Index kStepsBeforeGrowing = 1000;

  int exponent = 16;
  Index calm_steps = 0;

  float factor() const { return static_cast<float>(1 << exponent); }
  bool can_shrink() const { return exponent > 0; }

  LossScale after_overflow() const { return {exponent - 1, 0}; }
  LossScale after_calm_step() const {
    if (calm_steps + 1 < kStepsBeforeGrowing) return {exponent, calm_steps + 1};
    return {std::min(exponent + 1, kMostExponent), 0};
  }
};

}  // namespace trainerd
