#pragma once

#include <cmath>
#include <cstdint>

#include "base/index.h"

namespace trainerd {

// With g = gradient + weight_decay * w, and the slots m and s:
enum class UpdateRule {
  sgd,       // w -= rate * g
  momentum,  // m = momentum * m + g;  w -= rate * m
  nesterov,  // m = momentum * m + g;  w -= rate * (g + momentum * m)
  rmsprop,  // s = decay * s + (1 - decay) * g * g;  m = momentum * m + rate * g / sqrt(s + epsilon)
            // w -= m
  adam,     // s as above;  m = momentum * m + (1 - momentum) * g
            // w -= rate * m / (sqrt(s) + epsilon), with the bias correction inside the rate
};

// One optimizer step over a stretch of the flat buffers. Every back end rounds after each of the
// operations above, from left to right, so all of them give the same bits.
struct Update {
  UpdateRule rule = UpdateRule::sgd;
  float rate = 0;
  float weight_decay = 0;
  float momentum = 0;
  float decay = 0;
  float epsilon = 0;

  Index count = 0;
  float* weights = nullptr;
  const float* gradients = nullptr;
  float* moments = nullptr;  // m, where the rule has it.
  float* squares = nullptr;  // s, where the rule has it.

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

// For a stretch of two flat buffers: target = own * target + other * source, kept within the limit.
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
constexpr Index kGrainLength = 16;

// What a commit does to a tensor.
enum class Treatment : std::uint8_t {
  learn,
  learn_with_decay,
  average,               // A running statistic.
  average_of_one_pixel,  // One that a slice of a lone sample added nothing to.
};

constexpr bool is_learning(Treatment treatment) { return treatment <= Treatment::learn_with_decay; }

// All the numbers that a step's commit takes.
struct Commit {
  Update update;  // Its numbers only.
  float gradient_factor = 1;
  double statistics_decay = 0;
  double lone_share = 0;      // The fraction of the batch that was in slices of one sample.
  double scheduled_rate = 0;  // Without Adam's bias correction.

  constexpr float weight_decay(Treatment treatment) const {
    return treatment == Treatment::learn_with_decay ? update.weight_decay : 0;
  }
  constexpr float averaged(Treatment treatment, float running, float summed) const {
    const double share = treatment == Treatment::average ? 1 : 1 - lone_share;
    if (share == 0) return running;
    return static_cast<float>(statistics_decay * running + (1 - statistics_decay) * summed / share);
  }
};

}  // namespace trainerd
