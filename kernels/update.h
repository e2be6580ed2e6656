#pragma once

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
    narrowed.gradients += range.begin;
    if (moments != nullptr) narrowed.moments += range.begin;
    if (squares != nullptr) narrowed.squares += range.begin;
    return narrowed;
  }
};

}  // namespace trainerd
