// A tangent is the value and the slope of an elementwise function. Most activations multiply their
// input by a *gate* that rises from 0 to 1.
#pragma once

#include <numbers>

#include "kernels/cuda/own/launch.cuh"

namespace trainerd::inline kernels::cuda {

struct Tangent {
  float value, slope;
};

__device__ inline Tangent normal_gate(float x) {
  constexpr float kInverseRoot2 = std::numbers::sqrt2_v<float> / 2;
  constexpr float kPeak = std::numbers::inv_sqrtpi_v<float> * kInverseRoot2;
  return {0.5F * (1 + erff(x * kInverseRoot2)), kPeak * expf(-0.5F * x * x)};
}

__device__ inline Tangent logistic_gate(float x) {
  const float value = 1 / (1 + expf(-x));
  return {value, value * (1 - value)};
}

__device__ inline Tangent hard_gate(float x) {
  return {x >= 3 ? 1 : rectified(x + 3) * (1.0F / 6), fabsf(x) < 3 ? 1.0F / 6 : 0};
}

__device__ inline Tangent gate_of(Activation::Kind kind, float x) {
  switch (kind) {
    case Activation::Kind::gelu:
      return normal_gate(x);
    case Activation::Kind::silu:
    case Activation::Kind::sigmoid:
      return logistic_gate(x);
    case Activation::Kind::hard_sigmoid:
    case Activation::Kind::hard_swish:
      return hard_gate(x);
  }
  return {NAN, NAN};
}

__device__ inline Tangent tangent_of(const Activation& op, float x) {
  const Tangent gate = gate_of(op.kind, x);
  if (op.kind == Activation::Kind::sigmoid || op.kind == Activation::Kind::hard_sigmoid)
    return gate;
  return {x * gate.value, fmaf(x, gate.slope, gate.value)};
}

__device__ inline Tangent tangent_of(const Scale& op, float x) {
  return {x * op.factor + op.offset, op.factor};
}

}  // namespace trainerd::inline kernels::cuda
