// These are the losses, in plain loops and double precision.

#include <algorithm>
#include <cmath>

#include "kernels/reference/ops.h"

namespace trainerd::inline kernels::reference {
namespace {

double log_sum_exp(const float* logits, Index classes) {
  const double largest = *std::max_element(logits, logits + classes);
  double sum = 0;
  for (Index c = 0; c < classes; ++c) sum += std::exp(logits[c] - largest);
  return largest + std::log(sum);
}

double wanted_output(const Call& call, Index n, Index c) {
  const Target& target = call.slice.targets[n];
  const auto in_row = [&](Index label) {
    return call.slice.target_rows[label * call.input().c + c];
  };
  if (target.total() == 0) return 0;
  return target.blend(in_row(target.label), in_row(target.other_label)) / target.total();
}

}  // namespace

void forward(const SoftmaxCrossEntropy& /*op*/, const Call& call) {
  const Index classes = call.input().c;
  for (Index n = 0; n < call.input().n; ++n) {
    const float* logits = call.io.inputs[0] + n * classes;
    const Target& target = call.slice.targets[n];
    const Index label = target.label;
    const double normalizer = log_sum_exp(logits, classes);
    double loss = 0;
    for (Index c = 0; c < classes; ++c) {
      loss += target.amount_of(c, classes) * (normalizer - logits[c]);
    }
    call.io.output[n] = static_cast<float>(loss);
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
    const float* logits = call.io.inputs[0] + n * classes;
    const double normalizer = log_sum_exp(logits, classes);
    for (Index c = 0; c < classes; ++c) {
      const Target& target = call.slice.targets[n];
      const double error =
          target.total() * std::exp(logits[c] - normalizer) - target.amount_of(c, classes);
      call.io.input_gradients[0][n * classes + c] =
          static_cast<float>(error * call.io.output_gradient[n]);
    }
  }
}

void forward(const ElementwiseLoss& op, const Call& call) {
  const Index width = call.input().c;
  for (Index n = 0; n < call.input().n; ++n) {
    double sum = 0;
    for (Index c = 0; c < width; ++c) {
      const double logit = call.io.inputs[0][n * width + c];
      const double wanted = wanted_output(call, n, c);
      sum += op.kind == ElementwiseLoss::Kind::squared_error
                 ? (logit - wanted) * (logit - wanted)
                 : std::log1p(std::exp(logit)) - logit * wanted;
    }
    call.io.output[n] =
        static_cast<float>(call.slice.targets[n].total() * sum / static_cast<double>(width));
  }
}

void backward(const ElementwiseLoss& op, const Call& call) {
  const Index width = call.input().c;
  for (Index n = 0; n < call.input().n; ++n) {
    const double weight =
        call.slice.targets[n].total() * call.io.output_gradient[n] / static_cast<double>(width);
    for (Index c = 0; c < width; ++c) {
      const double logit = call.io.inputs[0][n * width + c];
      const double wanted = wanted_output(call, n, c);
      const double slope = op.kind == ElementwiseLoss::Kind::squared_error
                               ? 2 * (logit - wanted)
                               : 1 / (1 + std::exp(-logit)) - wanted;
      call.io.input_gradients[0][n * width + c] = static_cast<float>(weight * slope);
    }
  }
}

}  // namespace trainerd::inline kernels::reference
