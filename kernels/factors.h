// A dense layer's weight gradient is the product of two *factors* with a row for each sample: the
// layer's inputs and its output gradients. For a batch of a few hundred they are far smaller than
// their product, so workers exchange them instead. All back ends of a job share their layout.
#pragma once

#include "kernels/op.h"

namespace trainerd::inline kernels {

struct FactorRows {
  float* inputs = nullptr;
  float* gradients = nullptr;

  explicit operator bool() const { return inputs != nullptr; }
};

// A layer can keep its factors only if its input features are a multiple of this.
constexpr Index kFactorAlignment = 16;

struct Factors {
  Shape input;  // `input.n` counts the samples of all workers.
  Index units = 0;
  FactorRows rows;
};

}  // namespace trainerd::inline kernels
