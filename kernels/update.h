// This file defines the arithmetic of an optimizer step, which all back ends share.
#pragma once

#include <cmath>
#include <cstdint>

#include "base/index.h"

namespace trainerd::inline kernels {

// In these formulas g is gradient + weight_decay * w, and m and s are the optimizer's slots.
enum class UpdateRule {
  sgd,       // w -= rate * g
  momentum,  // m = momentum * m + g;  w -= rate * m
  nesterov,  // m = momentum * m + g;  w -= rate * (g + momentum * m)
  rmsprop,  // s = decay * s + (1 - decay) * g * g;  m = momentum * m + rate * g / sqrt(s + epsilon)
            // w -= m
  adam,     // s as above;  m = momentum * m + (1 - momentum) * g
            // w -= rate * m / (sqrt(s) + epsilon), with the bias correction inside the rate
};

// An Update is one optimizer step over a range of the flat buffers. Every back end rounds after
// each operation above, from left to right, so all of them give the same bits.
struct Update {
  UpdateRule rule = UpdateRule::sgd;
  float learning_rate = 0;
  float weight_decay = 0;
  float momentum = 0;
  float decay = 0;
  float epsilon = 0;

  Index count = 0;
  float* weights = nullptr;
  const float* gradients = nullptr;
  float* moments = nullptr;  // These are m, if the rule has it.
  float* squares = nullptr;  // These are s, if the rule has it.

  Update part(Range range) const {
    Update narrowed = *this;
    narrowed.count = range.size();
    narrowed.weights += range.begin;
    if (gradients != nullptr) narrowed.gradients += range.begin;
    if (moments != nullptr) narrowed.moments += range.begin;
    if (squares != nullptr) narrowed.squares += range.begin;
    return narrowed;
  }
};

// Over `range`, a Blend computes target = clamp(own * target + other * source, -limit, limit).
struct Blend {
  Range range;
  float own = 1;
  float other = 0;
  float limit = INFINITY;

  constexpr float of(float target, float source) const {
    const float value = own * target + other * source;
    return value > limit ? limit : value < -limit ? -limit : value;
  }
};

// Each tensor of the flat state starts on a multiple of this many floats.
constexpr Index kParameterAlignment = 16;

// The kind says what an optimizer step does to a tensor.
enum class ParameterKind : std::uint8_t {
  learn,
  learn_with_decay,
  running_statistic,
  running_statistic_1x1,  // Its input is 1x1, so a slice of one sample adds nothing to it.
};

constexpr bool is_learning(ParameterKind parameter_kind) {
  return parameter_kind <= ParameterKind::learn_with_decay;
}

// A Commit holds the scalars of one optimizer step, which is applied whole or not at all.
struct Commit {
  Update update;  // Its buffers are not set.
  float gradient_factor = 1;
  double statistics_decay = 0;
  double single_sample_share = 0;  // This fraction of the batch was in slices of one sample.
  double scheduled_rate = 0;       // This rate lacks Adam's bias correction.

  constexpr float weight_decay(ParameterKind parameter_kind) const {
    return parameter_kind == ParameterKind::learn_with_decay ? update.weight_decay : 0;
  }
  constexpr float updated_statistic(ParameterKind parameter_kind, float running,
                                    float summed) const {
    const double share =
        parameter_kind == ParameterKind::running_statistic ? 1 : 1 - single_sample_share;
    if (share == 0) return running;
    return static_cast<float>(statistics_decay * running + (1 - statistics_decay) * summed / share);
  }
};

}  // namespace trainerd::inline kernels
