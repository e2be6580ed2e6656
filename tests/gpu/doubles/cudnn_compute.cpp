#include "tests/gpu/doubles/cudnn_compute.h"

#include <cmath>

namespace gpu_double {
namespace {

using Index = std::int64_t;
using Role = Convolution::Role;
using Values = std::map<Role, std::vector<float>>;

// Calls visit(output row, input row, cell) for each cell of each window that is inside the input.
template <class Visit>
void for_each_cell(const Convolution& conv, const Visit& visit) {
  const auto [samples, filters, rows, columns] = conv.tensors.at(Convolution::kOutput).dims;
  const auto in = conv.tensors.at(Convolution::kInput).dims;
  const auto window = conv.tensors.at(Convolution::kWeights).dims;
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

void convolve(const Convolution& conv, Values& values) {
  const auto window = conv.tensors.at(Role::kWeights).dims;
  const Index filters = window[0];
  const Index channels = window[1];
  const Index groups = conv.tensors.at(Role::kInput).dims[1] / channels;
  float* inputs = values[Role::kInput].data();
  float* outputs = values[Role::kOutput].data();
  float* all_weights = values[Role::kWeights].data();
  for_each_cell(conv, [&](Index out, Index in, Index cell) {
    for (Index filter = 0; filter < filters; ++filter) {
      const Index group = groups > 1 ? filter * groups / filters : 0;
      float* input = &inputs[(in * groups + group) * channels];
      float& output = outputs[out * filters + filter];
      float* weights = &all_weights[(filter * window[2] * window[3] + cell) * channels];
      if (conv.result == Role::kOutput) output += dot(input, weights, channels);
      if (conv.result == Role::kInput) add_multiple(output, weights, input, channels);
      if (conv.result == Role::kWeights) add_multiple(output, input, weights, channels);
    }
  });
}

float rectify(const Convolution& conv, float value) {
  return value < 0 || (std::isnan(value) && !conv.relu_passes_nan) ? 0 : value;
}

std::vector<float> rounded(const std::vector<float>& values, cudaDataType_t type) {
  std::vector<float> stored(values.size());
  write_values(values, type, stored.data());
  return read_values(stored.data(), type, values.size());
}

// Tensor Cores take the normalized input in its own type.
void normalize_input(const Convolution& conv, Values& values) {
  std::vector<float>& input = values[Role::kInput];
  const std::vector<float>& scale = values[Role::kScale];
  const std::vector<float>& shift = values[Role::kShift];
  for (std::size_t i = 0; i < input.size(); ++i)
    input[i] = rectify(conv, input[i] * scale[i % scale.size()] + shift[i % scale.size()]);
  input = rounded(input, conv.tensors.at(Role::kInput).type);
}

// This writes each channel's sum of term(index of an element).
template <class Term>
void write_sums(const Convolution& conv, Role role, std::size_t elements, float error,
                const Term& term) {
  const CudnnTensor& tensor = conv.tensors.at(role);
  std::vector<double> sums(tensor.size());
  for (std::size_t i = 0; i < elements; ++i) sums[i % sums.size()] += term(i) * error;
  write_values({sums.begin(), sums.end()}, tensor.type, tensor.data);
}

void mask_and_sum(const Convolution& conv, Values& values, float error) {
  std::vector<float>& gradient = values[Role::kInput];
  std::vector<float>& normal = values[Role::kNormInput];
  const std::size_t channels = values[Role::kMean].size();
  for (std::size_t i = 0; i < gradient.size(); ++i) {
    const auto of = [&](Role role) { return values[role][i % channels]; };
    normal[i] = (normal[i] - of(Role::kMean)) * of(Role::kInverseStddev);
    if (normal[i] * of(Role::kNormWeight) + of(Role::kNormBias) <= 0) gradient[i] = 0;
  }
  write_sums(conv, Role::kNormBiasGradient, gradient.size(), error,
             [&](auto i) { return gradient[i]; });
  write_sums(conv, Role::kNormWeightGradient, gradient.size(), error,
             [&](auto i) { return gradient[i] * normal[i]; });
  for (const Role unread : {Role::kGradientFactor, Role::kInputFactor, Role::kGradientOffset})
    write_values(std::vector<float>(channels, NAN), CUDA_R_32F, conv.tensors.at(unread).data);
}

}  // namespace

bool Convolution::has_consistent_shapes() const {
  const auto out = tensors.at(kOutput).dims;
  const auto in = tensors.at(kInput).dims;
  const auto window = tensors.at(kWeights).dims;
  const auto side = [&](int axis) {
    const Index span = (window[2 + axis] - 1) * dilations[axis] + 1;
    return (in[2 + axis] + 2 * padding[axis] - span) / strides[axis] + 1;
  };
  for (const auto& [role, tensor] : tensors) {
    const std::array<Index, 4> vector{1, role <= kSquareSums ? out[1] : in[1], 1, 1};
    const bool is_fp32 = role >= kSums && role != kScale && role != kShift;
    if (role >= kNormInput && tensor.dims != (role == kNormInput ? in : vector)) return false;
    if (tensor.type != (is_fp32 ? CUDA_R_32F : tensors.at(kWeights).type)) return false;
  }
  return in[1] % window[1] == 0 && window[0] % (in[1] / window[1]) == 0 &&
         out == std::array{in[0], window[0], side(0), side(1)};
}

void Convolution::compute(const Errors& errors) const {
  Values values;
  for (const auto& [role, tensor] : tensors) {
    values[role] = role == result ? std::vector<float>(tensor.size())
                                  : read_values(tensor.data, tensor.type, tensor.size());
    if (errors.truncates_to_tf32 && role <= kWeights) truncate_to_tf32(values[role]);
  }
  if (has(kScale)) normalize_input(*this, values);
  convolve(*this, values);
  std::vector<float>& results = values[result];
  const std::vector<float>& bias = values[kBias];
  for (std::size_t i = 0; i < results.size(); ++i) {
    results[i] = results[i] * errors.result + (bias.empty() ? 0 : bias[i % bias.size()]);
    if (has_relu) results[i] = rectify(*this, results[i]);
  }
  const CudnnTensor& written = tensors.at(result);
  if (normalizes() || has(kSums)) {
    if (!errors.sums_before_rounding) results = rounded(results, written.type);
  }
  if (has(kMean)) mask_and_sum(*this, values, errors.sums);
  if (has(kSums)) {
    const std::vector<float>& old = values[kSums];
    write_sums(*this, kSums, results.size(), errors.sums, [&](auto i) {
      return results[i] + (errors.adds_to_sums && i < old.size() ? old[i] : 0);
    });
    write_sums(*this, kSquareSums, results.size(), errors.sums,
               [&](auto i) { return results[i] * results[i]; });
  }
  if (errors.skips_last_element) results.pop_back();
  write_values(results, written.type, written.data);
}

}  // namespace gpu_double
