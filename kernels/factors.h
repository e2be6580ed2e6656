#pragma once

#include "kernels/op.h"

namespace trainerd {

// A dense layer's weight gradient is the product of two matrices with a row for each sample: its
// inputs, and the gradients of its outputs. For a batch of a few hundred they are far smaller than
// their product. Rows are in a form that all of a job's back ends share.
struct FactorRows {
  float* inputs = nullptr;
  float* gradients = nullptr;

  explicit operator bool() const { return inputs != nullptr; }
};

// Only a layer whose inputs are a multiple of this many can keep its factors.
constexpr Index kFactorGrain = 16;

struct Factors {
  Shape input;  // Of all samples.
  Index units = 0;
  FactorRows rows;
};

}  // namespace trainerd
