#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/parallel.h"
#include "kernels/cpu/kernels.h"

namespace trainerd::inline kernels::cpu {
namespace {

// With one pixel, the blocked layout is a plain matrix with padded rows.
class LossKernel final : public Kernel {
 public:
  explicit LossKernel(const Setup& setup)
      : simd_(setup.simd),
        input_(setup.input()),
        samples_(setup.spec.output.n),
        classes_(setup.spec.inputs[0].c),
        row_(input_.padded_channels()) {}

  Needs needs() const override {
    const Index bytes = samples_ * row_ * kFloatBytes;
    return {
        .saved_bytes = bytes, .forward_workspace_bytes = bytes, .backward_workspace_bytes = bytes};
  }

  void forward(const Operands& io, const SliceContext& slice) override {
    parallel_for(samples_, [&](Index n) {
      float* logits = floats_at(io.workspace) + n * row_;
      simd_.widen(io.inputs[0] + input_.plane_at(n, 0), simd_.pitch, input_.blocks(), logits,
                  simd_.lanes);
      float* probabilities = floats_at(io.saved) + n * row_;
      const float largest = *std::max_element(logits, logits + classes_);
      simd_.exponentiate(logits, largest, row_, probabilities);
      const float sum = std::accumulate(probabilities, probabilities + classes_, 0.0F);
      for (Index c = 0; c < classes_; ++c) probabilities[c] /= sum;

      const Target& target = slice.targets[n];
      float* own = logits + target.label;
      float loss = target.total() * std::log(sum) + target.amount * (largest - *own) +
                   target.other_amount * (largest - logits[target.other_label]);
      if (target.spread > 0) {
        const float all = std::accumulate(logits, logits + classes_, 0.0F);
        loss += target.spread * (largest - all / static_cast<float>(classes_));
      }
      // The vector exponential makes no promise about a NaN.
      io.output[n] = simd_.all_finite(logits, classes_) ? loss : NAN;
      slice.label_ranks[n] = static_cast<std::int32_t>(
          std::count_if(logits, own, [&](float other) { return other >= *own; }) +
          std::count_if(own, logits + classes_, [&](float other) { return other > *own; }));
    });
  }

  void backward(const Operands& io, const SliceContext& slice) override {
    parallel_for(samples_, [&](Index n) {
      const float* probabilities = floats_at(io.saved) + n * row_;
      const float weight = io.output_gradient[n];
      float* gradient = floats_at(io.workspace) + n * row_;
      const Target target = slice.targets[n];
      for (Index c = 0; c < classes_; ++c) {
        gradient[c] = (target.total() * probabilities[c] - target.amount_of(c, classes_)) * weight;
      }
      std::fill(gradient + classes_, gradient + row_, 0.0F);
      simd_.narrow(gradient, simd_.lanes, input_.blocks(),
                   io.input_gradients[0] + input_.plane_at(n, 0), simd_.pitch);
    });
  }

 private:
  const Simd& simd_;
  Blocked input_;
  Index samples_;
  Index classes_;
  Index row_;
};

// The forward pass keeps each logit's slope, so the backward pass only has to weight it.
class ElementwiseLossKernel final : public Kernel {
 public:
  ElementwiseLossKernel(const ElementwiseLoss& op, const Setup& setup)
      : is_squared_(op.kind == ElementwiseLoss::Kind::squared_error),
        simd_(setup.simd),
        input_(setup.input()),
        row_(input_.padded_channels()) {}

  Needs needs() const override {
    const Index bytes = input_.shape.n * row_ * kFloatBytes;
    return {.saved_bytes = bytes, .backward_workspace_bytes = bytes};
  }

  void forward(const Operands& io, const SliceContext& slice) override {
    const Index width = input_.shape.c;
    parallel_for(input_.shape.n, [&](Index n) {
      float* values = floats_at(io.saved) + n * row_;
      simd_.widen(io.inputs[0] + input_.plane_at(n, 0), simd_.pitch, input_.blocks(), values,
                  simd_.lanes);
      const Target& target = slice.targets[n];
      const float* own = slice.target_rows + target.label * width;
      const float* other = slice.target_rows + target.other_label * width;
      const float weight = target.total() / static_cast<float>(width);
      float sum = 0;
      for (Index c = 0; c < width; ++c) {
        const float logit = values[c];
        const float wanted = weight > 0 ? target.blend(own[c], other[c]) / target.total() : 0;
        sum += is_squared_ ? (logit - wanted) * (logit - wanted)
                           : std::max(logit, 0.0F) - logit * wanted +
                                 std::log1p(std::exp(-std::abs(logit)));
        values[c] =
            weight * (is_squared_ ? 2 * (logit - wanted) : 1 / (1 + std::exp(-logit)) - wanted);
      }
      io.output[n] = weight * sum;
    });
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    parallel_for(input_.shape.n, [&](Index n) {
      const float* slopes = floats_at(io.saved) + n * row_;
      float* gradient = floats_at(io.workspace) + n * row_;
      for (Index c = 0; c < row_; ++c)
        gradient[c] = c < input_.shape.c ? slopes[c] * io.output_gradient[n] : 0;
      simd_.narrow(gradient, simd_.lanes, input_.blocks(),
                   io.input_gradients[0] + input_.plane_at(n, 0), simd_.pitch);
    });
  }

 private:
  bool is_squared_;
  const Simd& simd_;
  Blocked input_;
  Index row_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const ElementwiseLoss& op, const Setup& setup) {
  return std::make_unique<ElementwiseLossKernel>(op, setup);
}

std::unique_ptr<Kernel> make_kernel(const SoftmaxCrossEntropy& /*op*/, const Setup& setup) {
  return std::make_unique<LossKernel>(setup);
}

}  // namespace trainerd::inline kernels::cpu
