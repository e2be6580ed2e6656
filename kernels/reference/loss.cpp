#include <algorithm>
#include <cmath>

#include "kernels/reference/ops.h"

namespace trainerd::reference {
namespace {

double log_sum_exp(const float* logits, Index classes) {
  const double largest = *std::max_element(logits, logits + classes);
  double sum = 0;
  for (Index c = 0; c < classes; ++c) sum += std::exp(logits[c] - largest);
  return largest + std::log(sum);
}

}  // namespace

void forward(const SoftmaxCrossEntropy& /*op*/, const Call& call) {
  const Index classes = call.input().c;
  for (Index n = 0; n < call.input().n; ++n) {
    const float* logits = call.at.inputs[0] + n * classes;
    const Target& target = call.slice.targets[n];
    const Index label = target.label;
    const double normalizer = log_sum_exp(logits, classes);
    double loss = 0;
    for (Index c = 0; c < classes; ++c) {
      loss += target.amount_of(c, classes) * (normalizer - logits[c]);
    }
    call.at.output[n] = static_cast<float>(loss);
    call.slice.label_ranks[n] = 0;
    for (Index c = 0; c < classes; ++c) {
      const bool wins_tie = logits[c] == logits[label] && c < label;
      if (logits[c] > logits[label] || wins_tie) ++call.slice.label_ranks[n];
    }
  }
}

void backward(const SoftmaxCrossEntropy& /*op*/, const Call& call) {
  const Index classes = call.input().c;
  for (Index n = 0; n < call.input().n; ++n) {
    const float* logits = call.at.inputs[0] + n * classes;
    const double normalizer = log_sum_exp(logits, classes);
    for (Index c = 0; c < classes; ++c) {
      const Target& target = call.slice.targets[n];
      const double error =
          target.total() * std::exp(logits[c] - normalizer) - target.amount_of(c, classes);
      call.at.input_gradients[0][n * classes + c] =
          static_cast<float>(error * call.at.output_gradient[n]);
    }
  }
}

}  // namespace trainerd::reference
