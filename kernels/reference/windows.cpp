// Convolutions, dense layers and pools: each output is drawn from a window of the input.

#include <algorithm>
#include <cmath>

#include "kernels/reference/ops.h"

namespace trainerd::reference {
namespace {

void store(const std::vector<double>& sums, float* destination) {
  if (destination != nullptr) std::copy(sums.begin(), sums.end(), destination);
}

// Calls visit(output, input, weight) with the offsets of every product in a convolution.
template <class Visit>
void for_each_product(const Conv& op, const Call& call, const Visit& visit) {
  const Shape in = call.input();
  const Window& window = op.window;
  const Shape weight{op.filters, in.c / op.groups, window.rows.size, window.columns.size};
  for_each_element(call.output(), [&](Index n, Index filter, Index y, Index x) {
    const Index first_channel = filter / (op.filters / op.groups) * weight.c;
    const Range ys = window.rows.inside(y, in.h);
    const Range xs = window.columns.inside(x, in.w);
    for (Index c = 0; c < weight.c; ++c) {
      for (Index in_y = ys.begin; in_y < ys.end; ++in_y) {
        for (Index in_x = xs.begin; in_x < xs.end; ++in_x) {
          visit(offset(call.output(), n, filter, y, x),
                offset(in, n, first_channel + c, in_y, in_x),
                offset(weight, filter, c, in_y - window.rows.start(y),
                       in_x - window.columns.start(x)));
        }
      }
    }
  });
}

Index channel_of(Shape shape, Index element) { return element / shape.pixels() % shape.c; }

// A dense layer is a convolution whose window is the whole input.
Conv as_conv(const Dense& op, Shape input) {
  return {op.units, {{input.h}, {input.w}}, 1, true, op.relu};
}

// Calls visit(output, input, factor) for every input that counts toward a pooled output.
template <class Visit>
void for_each_contribution(const Pool& op, const Call& call, const Visit& visit) {
  const Shape in = call.input();
  const float* values = call.at.inputs[0];
  for_each_element(call.output(), [&](Index n, Index c, Index y, Index x) {
    const Index output = offset(call.output(), n, c, y, x);
    const Range ys = op.window.rows.inside(y, in.h);
    const Range xs = op.window.columns.inside(x, in.w);
    Index best = offset(in, n, c, ys.begin, xs.begin);
    for (Index in_y = ys.begin; in_y < ys.end; ++in_y) {
      for (Index in_x = xs.begin; in_x < xs.end; ++in_x) {
        const Index input = offset(in, n, c, in_y, in_x);
        if (op.kind == Pool::Kind::average) {
          visit(output, input, 1 / static_cast<double>(ys.size() * xs.size()));
        } else if (values[input] > values[best]) {
          best = input;
        }
      }
    }
    if (op.kind == Pool::Kind::max) visit(output, best, 1.0);
  });
}

}  // namespace

void forward(const Conv& op, const Call& call) {
  const Operands& at = call.at;
  std::vector<double> sums(call.output().size());
  for (Index i = 0; op.bias && i < std::ssize(sums); ++i) {
    sums[i] = at.bias[channel_of(call.output(), i)];
  }
  for_each_product(op, call, [&](Index output, Index input, Index weight) {
    sums[output] += static_cast<double>(at.inputs[0][input]) * at.weight[weight];
  });
  store(sums, at.output);
  if (op.relu) rectify(call);
}

void backward(const Conv& op, const Call& call) {
  const Operands& at = call.at;
  if (op.relu) rectify_gradient(call);
  const ParameterSizes sizes = parameter_sizes(op, call.input());
  std::vector<double> input_sums(call.input().size());
  std::vector<double> weight_sums(sizes.weight);
  std::vector<double> bias_sums(sizes.bias);
  for_each_product(op, call, [&](Index output, Index input, Index weight) {
    const double gradient = at.output_gradient[output];
    input_sums[input] += gradient * at.weight[weight];
    weight_sums[weight] += gradient * at.inputs[0][input];
  });
  for (Index i = 0; op.bias && i < call.output().size(); ++i) {
    bias_sums[channel_of(call.output(), i)] += at.output_gradient[i];
  }
  store(input_sums, at.input_gradients[0]);
  store(weight_sums, at.weight_gradient);
  store(bias_sums, at.bias_gradient);
}

void forward(const Dense& op, const Call& call) { forward(as_conv(op, call.input()), call); }

void backward(const Dense& op, const Call& call) {
  Operands at = call.at;
  if (at.factors) at.weight_gradient = nullptr;
  backward(as_conv(op, call.input()), {call.spec, at, call.slice});
  if (!at.factors) return;
  std::copy_n(at.inputs[0], call.input().size(), at.factors.inputs);
  std::copy_n(at.output_gradient, call.output().size(), at.factors.gradients);
}

void forward(const Pool& op, const Call& call) {
  std::vector<double> sums(call.output().size());
  for_each_contribution(op, call, [&](Index output, Index input, double factor) {
    sums[output] += factor * call.at.inputs[0][input];
  });
  store(sums, call.at.output);
}

void backward(const Pool& op, const Call& call) {
  std::vector<double> sums(call.input().size());
  for_each_contribution(op, call, [&](Index output, Index input, double factor) {
    sums[input] += factor * call.at.output_gradient[output];
  });
  store(sums, call.at.input_gradients[0]);
}

}  // namespace trainerd::reference
