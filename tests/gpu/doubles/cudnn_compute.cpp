#include "tests/gpu/doubles/cudnn_compute.h"

namespace gpu_double {
namespace {

using Index = std::int64_t;

// Calls visit(output row, input row, cell) for each cell of each window that is inside the input.
template <class Visit>
void for_each_cell(const Convolution& conv, const Visit& visit) {
  const auto [samples, filters, rows, columns] = conv.tensors[Convolution::kOutput].dims;
  const auto in = conv.tensors[Convolution::kInput].dims;
  const auto window = conv.tensors[Convolution::kWeights].dims;
  for (Index out = 0; out < samples * rows * columns; ++out) {
    for (Index cell = 0; cell < window[2] * window[3]; ++cell) {
      const Index y = out / columns % rows * conv.strides[0] - conv.padding[0] +
                      cell / window[3] * conv.dilations[0];
      const Index x =
          out % columns * conv.strides[1] - conv.padding[1] + cell % window[3] * conv.dilations[1];
      if (y < 0 || y >= in[2] || x < 0 || x >= in[3]) continue;
      visit(out, (out / columns / rows * in[2] + y) * in[3] + x, cell);
    }
  }
}

float dot(const float* a, const float* b, Index count) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (Index i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

void add_multiple(float factor, const float* from, float* to, Index count) {
  for (Index i = 0; i < count; ++i) to[i] += factor * from[i];
}

}  // namespace

bool Convolution::has_consistent_shapes() const {
  const auto out = tensors[kOutput].dims;
  const auto in = tensors[kInput].dims;
  const auto window = tensors[kWeights].dims;
  const auto side = [&](int axis) {
    const Index span = (window[2 + axis] - 1) * dilations[axis] + 1;
    return (in[2 + axis] + 2 * padding[axis] - span) / strides[axis] + 1;
  };
  return in[1] % window[1] == 0 && window[0] % (in[1] / window[1]) == 0 &&
         out == std::array{in[0], window[0], side(0), side(1)} &&
         (!has_bias || tensors[kBias].dims == std::array<Index, 4>{1, out[1], 1, 1});
}

void Convolution::compute(float error) const {
  std::array<std::vector<float>, 4> values;
  for (int role = 0; role < (has_bias ? 4 : 3); ++role) {
    const CudnnTensor& tensor = tensors[role];
    values[role] = role == result ? std::vector<float>(tensor.size())
                                  : read_values(tensor.data, tensor.type, tensor.size());
  }
  const auto window = tensors[kWeights].dims;
  const Index filters = window[0];
  const Index channels = window[1];
  const Index groups = tensors[kInput].dims[1] / channels;
  for_each_cell(*this, [&](Index out, Index in, Index cell) {
    for (Index filter = 0; filter < filters; ++filter) {
      const Index group = groups > 1 ? filter * groups / filters : 0;
      float* input = &values[kInput][(in * groups + group) * channels];
      float& output = values[kOutput][out * filters + filter];
      float* weights = &values[kWeights][(filter * window[2] * window[3] + cell) * channels];
      if (result == kOutput) output += dot(input, weights, channels);
      if (result == kInput) add_multiple(output, weights, input, channels);
      if (result == kWeights) add_multiple(output, input, weights, channels);
    }
  });
  for (std::size_t i = 0; i < values[result].size(); ++i) {
    float& value = values[result][i];
    value = value * error + (has_bias ? values[kBias][i % filters] : 0);
    if (has_relu && value < 0) value = 0;
  }
  write_values(values[result], tensors[result].type, tensors[result].data);
}

}  // namespace gpu_double
