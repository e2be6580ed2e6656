#include <algorithm>

#include "kernels/reference/ops.h"

namespace trainerd::reference {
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

// Calls visit(which input, offset in it, offset in the output) for every element of a concat.
template <class Visit>
void for_each_joined(const Call& call, const Visit& visit) {
  Index first_channel = 0;
  for (std::size_t which = 0; which < call.spec.inputs.size(); ++which) {
    const Shape input = call.spec.inputs[which];
    for_each_element(input, [&](Index n, Index c, Index y, Index x) {
      visit(which, offset(input, n, c, y, x), offset(call.output(), n, first_channel + c, y, x));
    });
    first_channel += input.c;
  }
}

}  // namespace

void rectify(const Call& call) {
  for (Index i = 0; i < call.output().size(); ++i) {
    if (call.at.output[i] < 0) call.at.output[i] = 0;
  }
}

void rectify_gradient(const Call& call) {
  for (Index i = 0; i < call.output().size(); ++i) {
    if (call.at.output[i] <= 0) call.at.output_gradient[i] = 0;
  }
}

void forward(const Relu& op, const Call& call) {
  for (Index i = 0; i < call.output().size(); ++i) {
    call.at.output[i] = std::clamp(call.at.inputs[0][i], 0.0F, op.ceiling);
  }
}

void backward(const Relu& op, const Call& call) {
  for (Index i = 0; i < call.output().size(); ++i) {
    const bool is_flat = call.at.output[i] <= 0 || call.at.output[i] >= op.ceiling;
    call.at.input_gradients[0][i] = is_flat ? 0 : call.at.output_gradient[i];
  }
}

void forward(const Add& /*op*/, const Call& call) {
  for (Index i = 0; i < call.output().size(); ++i) {
    call.at.output[i] = call.at.inputs[0][i] + call.at.inputs[1][i];
  }
}

void backward(const Add& /*op*/, const Call& call) {
  for (float* gradient : call.at.input_gradients) {
    std::copy_n(call.at.output_gradient, call.output().size(), gradient);
  }
}

void forward(const Dropout& /*op*/, const Call& call) {
  apply_mask(call, call.at.inputs[0], call.at.output);
}

void backward(const Dropout& /*op*/, const Call& call) {
  apply_mask(call, call.at.output_gradient, call.at.input_gradients[0]);
}

void forward(const Concat& /*op*/, const Call& call) {
  for_each_joined(call, [&](std::size_t which, Index input, Index output) {
    call.at.output[output] = call.at.inputs[which][input];
  });
}

void backward(const Concat& /*op*/, const Call& call) {
  for_each_joined(call, [&](std::size_t which, Index input, Index output) {
    call.at.input_gradients[which][input] = call.at.output_gradient[output];
  });
}

}  // namespace trainerd::reference
