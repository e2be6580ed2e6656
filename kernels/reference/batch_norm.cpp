#include <cmath>

#include "kernels/reference/ops.h"

namespace trainerd::reference {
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
  if (!call.spec.training) return {call.at.running_mean[c], call.at.running_variance[c]};
  const float* x = call.at.inputs[0];
  const double count = values_per_channel(call.input());
  Moments m;
  for_each_in_channel(call.input(), c, [&](Index i) { m.mean += x[i] / count; });
  for_each_in_channel(call.input(), c,
                      [&](Index i) { m.variance += (x[i] - m.mean) * (x[i] - m.mean) / count; });
  return m;
}

}  // namespace

void forward(const BatchNorm& op, const Call& call) {
  const Operands& at = call.at;
  const double count = values_per_channel(call.input());
  for (Index c = 0; c < call.input().c; ++c) {
    const Moments m = moments(call, c);
    for_each_in_channel(call.input(), c, [&](Index i) {
      const double normal = (at.inputs[0][i] - m.mean) / std::sqrt(m.variance + op.epsilon);
      at.output[i] =
          static_cast<float>(normal * at.weight[c] + at.bias[c] + (op.add ? at.inputs[1][i] : 0));
    });
    if (!call.spec.training) continue;
    const double share = count > 1 ? call.slice.share : 0;
    at.slice_mean[c] = static_cast<float>(share * m.mean);
    at.slice_variance[c] =
        static_cast<float>(share * m.variance * count / std::max(count - 1, 1.0));
  }
  if (op.relu) rectify(call);
}

void backward(const BatchNorm& op, const Call& call) {
  const Operands& at = call.at;
  if (op.relu) rectify_gradient(call);
  const double count = values_per_channel(call.input());
  for (Index c = 0; c < call.input().c; ++c) {
    const Moments m = moments(call, c);
    const double deviation = std::sqrt(m.variance + op.epsilon);
    const auto normal = [&](Index i) { return (at.inputs[0][i] - m.mean) / deviation; };
    double offset_gradient = 0;
    double scale_gradient = 0;
    for_each_in_channel(call.input(), c, [&](Index i) {
      offset_gradient += at.output_gradient[i];
      scale_gradient += at.output_gradient[i] * normal(i);
    });
    at.bias_gradient[c] = static_cast<float>(offset_gradient);
    if (op.learn_scale) at.weight_gradient[c] = static_cast<float>(scale_gradient);
    for_each_in_channel(call.input(), c, [&](Index i) {
      const double centred =
          at.output_gradient[i] - (offset_gradient + normal(i) * scale_gradient) / count;
      at.input_gradients[0][i] = static_cast<float>(centred * at.weight[c] / deviation);
      if (op.add) at.input_gradients[1][i] = at.output_gradient[i];
    });
  }
}

}  // namespace trainerd::reference
