// These reference kernels combine the pixels of each channel: pools, the mean and resizing.

#include "kernels/bicubic.h"
#include "kernels/reference/ops.h"

namespace trainerd::inline kernels::reference {
namespace {

// This calls visit(output, input, factor) for every input that counts toward a pooled output.
template <class Visit>
void for_each_contribution(const Pool& op, const Call& call, const Visit& visit) {
  const Shape in = call.input();
  const float* values = call.io.inputs[0];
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

template <class Visit>
void for_each_contribution(const Resize& op, const Call& call, const Visit& visit) {
  const Shape in = call.input();
  const BicubicAxis down{in.h, op.rows, op.antialias};
  const BicubicAxis across{in.w, op.columns, op.antialias};
  for_each_element(call.output(), [&](Index n, Index c, Index y, Index x) {
    for (Index in_y = down.taps(y).begin; in_y < down.taps(y).end; ++in_y) {
      for (Index in_x = across.taps(x).begin; in_x < across.taps(x).end; ++in_x) {
        visit(offset(call.output(), n, c, y, x), offset(in, n, c, in_y, in_x),
              double{down.weight(y, in_y)} * across.weight(x, in_x));
      }
    }
  });
}

Pool as_pool(Shape input) { return {Pool::Kind::average, {{input.h}, {input.w}}}; }

template <class AnOp>
void gather(const AnOp& op, const Call& call) {
  std::vector<double> sums(call.output().size());
  for_each_contribution(op, call, [&](Index output, Index input, double factor) {
    sums[output] += factor * call.io.inputs[0][input];
  });
  store(sums, call.io.output);
}

template <class AnOp>
void scatter(const AnOp& op, const Call& call) {
  std::vector<double> sums(call.input().size());
  for_each_contribution(op, call, [&](Index output, Index input, double factor) {
    sums[input] += factor * call.io.output_gradient[output];
  });
  store(sums, call.io.input_gradients[0]);
}

}  // namespace

void forward(const Pool& op, const Call& call) { gather(op, call); }
void backward(const Pool& op, const Call& call) { scatter(op, call); }
void forward(const Mean& /*op*/, const Call& call) { gather(as_pool(call.input()), call); }
void backward(const Mean& /*op*/, const Call& call) { scatter(as_pool(call.input()), call); }
void forward(const Resize& op, const Call& call) { gather(op, call); }
void backward(const Resize& op, const Call& call) { scatter(op, call); }

}  // namespace trainerd::inline kernels::reference
