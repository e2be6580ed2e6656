// These reference kernels normalize: batch norm and layer norm.

#include <cmath>

#include "kernels/reference/ops.h"

namespace trainerd::inline kernels::reference {
namespace {

struct Moments {
  double mean = 0;
  double variance = 0;
};

template <class Visit>
void for_each_in_channel(Shape shape, Index c, const Visit& visit) {
  for (Index n = 0; n < shape.n; ++n) {
    for (Index pixel = 0; pixel < shape.pixels(); ++pixel) visit(offset(shape, n, c, 0, pixel));
  }
}

double values_per_channel(Shape shape) { return static_cast<double>(shape.n * shape.pixels()); }

Moments moments(const Call& call, Index c) {
  if (!call.spec.training)
    return {call.io.parameters[BatchNorm::kMean][c], call.io.parameters[BatchNorm::kVariance][c]};
  const float* x = call.io.inputs[0];
  const double count = values_per_channel(call.input());
  Moments m;
  for_each_in_channel(call.input(), c, [&](Index i) { m.mean += x[i] / count; });
  for_each_in_channel(call.input(), c,
                      [&](Index i) { m.variance += (x[i] - m.mean) * (x[i] - m.mean) / count; });
  return m;
}

// This calls visit(the offset of channel 0, the normalized channels, their deviation) for each
// token.
template <class Visit>
void for_each_token(const LayerNorm& op, const Call& call, const Visit& visit) {
  const Shape shape = call.input();
  const auto count = static_cast<double>(shape.c);
  for_each_element(shape.with_channels(1), [&](Index n, Index /*c*/, Index y, Index x) {
    const Index first = offset(shape, n, 0, y, x);
    std::vector<double> values(shape.c);
    for (Index c = 0; c < shape.c; ++c) values[c] = call.io.inputs[0][first + c * shape.pixels()];
    Moments m;
    for (const double value : values) m.mean += value / count;
    for (const double value : values) m.variance += (value - m.mean) * (value - m.mean) / count;
    const double stddev = std::sqrt(m.variance + op.epsilon);
    for (double& value : values) value = (value - m.mean) / stddev;
    visit(first, values, stddev);
  });
}

}  // namespace

void forward(const BatchNorm& op, const Call& call) {
  const Operands& io = call.io;
  const double count = values_per_channel(call.input());
  for (Index c = 0; c < call.input().c; ++c) {
    const Moments m = moments(call, c);
    for_each_in_channel(call.input(), c, [&](Index i) {
      const double normal = (io.inputs[0][i] - m.mean) / std::sqrt(m.variance + op.epsilon);
      const double y = normal * io.weight()[c] + io.bias()[c] + (op.add ? io.inputs[1][i] : 0);
      io.output[i] = static_cast<float>(op.activation ? tangent_of(*op.activation, y).value : y);
    });
    if (!call.spec.training) continue;
    const double share = count > 1 ? call.slice.share : 0;
    io.sums[BatchNorm::kMean][c] = static_cast<float>(share * m.mean);
    io.sums[BatchNorm::kVariance][c] =
        static_cast<float>(share * m.variance * count / std::max(count - 1, 1.0));
  }
  if (op.relu) rectify(call);
}

void backward(const BatchNorm& op, const Call& call) {
  const Operands& io = call.io;
  if (op.relu) rectify_gradient(call);
  const double count = values_per_channel(call.input());
  for (Index c = 0; c < call.input().c; ++c) {
    const Moments m = moments(call, c);
    const double stddev = std::sqrt(m.variance + op.epsilon);
    const auto normal = [&](Index i) { return (io.inputs[0][i] - m.mean) / stddev; };
    double offset_gradient = 0;
    double scale_gradient = 0;
    for_each_in_channel(call.input(), c, [&](Index i) {
      if (op.activation) {
        const double y = normal(i) * io.weight()[c] + io.bias()[c];
        io.output_gradient[i] *= static_cast<float>(tangent_of(*op.activation, y).slope);
      }
      offset_gradient += io.output_gradient[i];
      scale_gradient += io.output_gradient[i] * normal(i);
    });
    io.bias_gradient()[c] = static_cast<float>(offset_gradient);
    if (op.learn_scale) io.weight_gradient()[c] = static_cast<float>(scale_gradient);
    for_each_in_channel(call.input(), c, [&](Index i) {
      const double centred =
          io.output_gradient[i] - (offset_gradient + normal(i) * scale_gradient) / count;
      io.input_gradients[0][i] = static_cast<float>(centred * io.weight()[c] / stddev);
      if (op.add) io.input_gradients[1][i] = io.output_gradient[i];
    });
  }
}

void forward(const LayerNorm& op, const Call& call) {
  const Operands& io = call.io;
  for_each_token(op, call, [&](Index first, const std::vector<double>& normal, double /*stddev*/) {
    for (Index c = 0; c < call.input().c; ++c) {
      io.output[first + c * call.input().pixels()] =
          static_cast<float>(normal[c] * io.weight()[c] + io.bias()[c]);
    }
  });
}

void backward(const LayerNorm& op, const Call& call) {
  const Operands& io = call.io;
  const Shape shape = call.input();
  std::vector<double> weight_sums(shape.c);
  std::vector<double> bias_sums(shape.c);
  for_each_token(op, call, [&](Index first, const std::vector<double>& normal, double stddev) {
    const auto given = [&](Index c) -> double {
      return io.output_gradient[first + c * shape.pixels()];
    };
    double shift = 0;
    double slope = 0;
    for (Index c = 0; c < shape.c; ++c) {
      weight_sums[c] += given(c) * normal[c];
      bias_sums[c] += given(c);
      shift += given(c) * io.weight()[c] / static_cast<double>(shape.c);
      slope += given(c) * io.weight()[c] * normal[c] / static_cast<double>(shape.c);
    }
    for (Index c = 0; c < shape.c; ++c) {
      io.input_gradients[0][first + c * shape.pixels()] =
          static_cast<float>((given(c) * io.weight()[c] - shift - normal[c] * slope) / stddev);
    }
  });
  store(weight_sums, io.weight_gradient());
  store(bias_sums, io.bias_gradient());
}

}  // namespace trainerd::inline kernels::reference
