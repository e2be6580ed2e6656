// These reference kernels work element by element: activations, dropout, sums and products.

#include <cmath>
#include <numbers>
#include <stdexcept>

#include "kernels/reference/ops.h"

namespace trainerd::inline kernels::reference {
namespace {

void apply_mask(const Call& call, const float* from, float* to) {
  const Shape shape = call.output();
  for_each_element(shape, [&](Index n, Index c, Index y, Index x) {
    const auto mask = DropoutMask::of(call.spec, call.slice, n);
    const auto element = static_cast<std::uint32_t>((y * shape.w + x) * shape.c + c);
    const Index i = offset(shape, n, c, y, x);
    to[i] = mask.bits.at(element) >= mask.threshold ? from[i] * mask.scale : 0;
  });
}

void apply_drop_path(const DropPath& op, const Call& call, const float* from, float* to) {
  for (Index i = 0; i < call.output().size(); ++i) {
    const Index n = i / call.output().sample_size();
    to[i] = from[i] * drop_path_factor(op, call.spec.training, call.spec.layer, call.slice, n);
  }
}

// This finds the second input's element for element i of the first, which it may be broadcast over.
Index partner_of(const Call& call, Index i) {
  return call.spec.inputs[1] == call.output() ? i : i / call.output().pixels();
}

}  // namespace

Tangent tangent_of(Activation::Kind kind, double x) {
  const double logistic = 1 / (1 + std::exp(-x));
  const Tangent sigmoid{logistic, logistic * (1 - logistic)};
  const Tangent hard{std::clamp(x / 6 + 0.5, 0.0, 1.0), std::abs(x) < 3 ? 1.0 / 6 : 0};
  const Tangent normal{std::erfc(-x / std::numbers::sqrt2) / 2,
                       std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi)};
  const auto times_x = [&](Tangent gate) {
    return Tangent{x * gate.value, gate.value + x * gate.slope};
  };
  switch (kind) {
    case Activation::Kind::gelu:
      return times_x(normal);
    case Activation::Kind::silu:
      return times_x(sigmoid);
    case Activation::Kind::sigmoid:
      return sigmoid;
    case Activation::Kind::hard_sigmoid:
      return hard;
    case Activation::Kind::hard_swish:
      return times_x(hard);
  }
  throw std::logic_error("an activation has no kind");
}

void forward(const Relu& op, const Call& call) {
  for (Index i = 0; i < call.output().size(); ++i) {
    call.io.output[i] = std::clamp(call.io.inputs[0][i], 0.0F, op.ceiling);
  }
}

void backward(const Relu& op, const Call& call) {
  for (Index i = 0; i < call.output().size(); ++i) {
    const bool is_flat = call.io.output[i] <= 0 || call.io.output[i] >= op.ceiling;
    call.io.input_gradients[0][i] = is_flat ? 0 : call.io.output_gradient[i];
  }
}

void forward(const Activation& op, const Call& call) {
  for (Index i = 0; i < call.output().size(); ++i) {
    call.io.output[i] = static_cast<float>(tangent_of(op.kind, call.io.inputs[0][i]).value);
  }
}

void backward(const Activation& op, const Call& call) {
  for (Index i = 0; i < call.output().size(); ++i) {
    const double slope = tangent_of(op.kind, call.io.inputs[0][i]).slope;
    call.io.input_gradients[0][i] = static_cast<float>(slope * call.io.output_gradient[i]);
  }
}

void forward(const Scale& op, const Call& call) {
  for (Index i = 0; i < call.output().size(); ++i) {
    call.io.output[i] = call.io.inputs[0][i] * op.factor + op.offset;
  }
}

void backward(const Scale& op, const Call& call) {
  for (Index i = 0; i < call.output().size(); ++i) {
    call.io.input_gradients[0][i] = call.io.output_gradient[i] * op.factor;
  }
}

void forward(const Add& /*op*/, const Call& call) {
  for (Index i = 0; i < call.output().size(); ++i) {
    call.io.output[i] = call.io.inputs[0][i] + call.io.inputs[1][partner_of(call, i)];
  }
}

void backward(const Add& /*op*/, const Call& call) {
  std::vector<double> sums(call.spec.inputs[1].size());
  for (Index i = 0; i < call.output().size(); ++i) {
    call.io.input_gradients[0][i] = call.io.output_gradient[i];
    sums[partner_of(call, i)] += call.io.output_gradient[i];
  }
  store(sums, call.io.input_gradients[1]);
}

void forward(const Multiply& /*op*/, const Call& call) {
  for (Index i = 0; i < call.output().size(); ++i) {
    call.io.output[i] = call.io.inputs[0][i] * call.io.inputs[1][partner_of(call, i)];
  }
}

void backward(const Multiply& /*op*/, const Call& call) {
  const Operands& io = call.io;
  std::vector<double> sums(call.spec.inputs[1].size());
  for (Index i = 0; i < call.output().size(); ++i) {
    io.input_gradients[0][i] = io.output_gradient[i] * io.inputs[1][partner_of(call, i)];
    sums[partner_of(call, i)] += double{io.output_gradient[i]} * io.inputs[0][i];
  }
  store(sums, io.input_gradients[1]);
}

void forward(const Dropout& /*op*/, const Call& call) {
  apply_mask(call, call.io.inputs[0], call.io.output);
}

void backward(const Dropout& /*op*/, const Call& call) {
  apply_mask(call, call.io.output_gradient, call.io.input_gradients[0]);
}

void forward(const DropPath& op, const Call& call) {
  apply_drop_path(op, call, call.io.inputs[0], call.io.output);
}

void backward(const DropPath& op, const Call& call) {
  apply_drop_path(op, call, call.io.output_gradient, call.io.input_gradients[0]);
}

}  // namespace trainerd::inline kernels::reference
