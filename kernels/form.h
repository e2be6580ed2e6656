// A Form says how a kernel departs from the plain way to compute its op: it takes on the work of a
// neighbouring layer, or does its own in another order. On a GPU each form is a *candidate* that
// must win a trial on the card (models/plan/candidates.h). The CPU uses all of its forms without
// one.
#pragma once

#include "kernels/op.h"

namespace trainerd::inline kernels {

struct Form {
  // A convolution of few channels moves each block of stride x stride pixels into the channels.
  bool folds_pixels = false;
  // cuDNN or cuBLASLt adds the layer's bias and applies its ReLU.
  bool library_adds_bias = false;
  // A convolution also writes its output's *moments* for a batch norm. See Operands.
  bool writes_moments = false;
  // A convolution applies this batch norm and its activation to what it reads.
  std::optional<BatchNorm> input_norm{};
  std::optional<float> input_ceiling{};  // It is that norm's `ceiling`.
  // A convolution applies this batch norm, with its addend, activation and `ceiling`, to what it
  // writes. The addend is its second input.
  std::optional<BatchNorm> output_norm{};
  // The convolution's input gradient also computes the gradients of that batch norm's parameters.
  bool differentiates_input_norm = false;
  // A token dense layer applies this function as it adds its bias.
  std::optional<Activation> activation{};
  // A 1x1 convolution or a token dense layer applies this function to what it reads.
  std::optional<Activation> input_activation{};
  // A convolution reads the images as plain NCHW floats, since few channels would be mostly
  // padding.
  bool reads_plain_input = false;

  // A batch norm applies this one to its addend.
  std::optional<BatchNorm> addend_norm{};
  // A batch norm writes only this max pool of its output.
  std::optional<Pool> pool{};
  // A batch norm applies a ReLU with this ceiling.
  std::optional<float> ceiling{};
  // A batch norm's second pass starts at the end of the tensor, which is still in the L2 cache.
  bool walks_backwards = false;

  // A layer norm normalizes the sum of two inputs, and writes that sum as its side output.
  bool adds_inputs = false;

  // The last thread block of a sum over rows adds up the partial sums, which saves a launch.
  bool totals_in_last_block = false;
};

}  // namespace trainerd::inline kernels
