// This is batch norm, fused with its residual add and its ReLU. Each direction writes partial sums,
// totals them, and then maps. The ReLU saves one bit a value, so the output need not be kept.
// It may apply another activation instead, whose input the backward pass computes again.

#include "kernels/cuda/own/columns.cuh"
#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/tangents.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

// For one column, output = (input - mean) * gain + offset. All are zero in the padding.
struct Norm {
  Pack<float> mean, gain, offset, inverse_stddev;
};
// The input's gradient is (the output's - shift - (input - mean) * slope) * gain.
struct Correction {
  Pack<float> shift, slope;
};

// Kernels are compiled with an Activation and without one, so that a plain batch norm does not pay
// for the registers. An activation's arithmetic is long, so it is unrolled less.
struct NoActivation {};
template <class Function>
constexpr bool kActivates = std::is_same_v<Function, Activation>;
template <class Function>
constexpr int kMostAtOnce = kActivates<Function> ? 2 : 4;

// This holds a column's Norm in registers.
struct ColumnNorm {
  Lanes mean, gain, offset;

  __device__ static ColumnNorm of(const Norm& norm) {
    return {load(norm.mean), load(norm.gain), load(norm.offset)};
  }
  __device__ float apply(const Lanes& x, int lane) const {
    return fmaf(x[lane] - mean[lane], gain[lane], offset[lane]);
  }
  // This takes a gradient back through the activation.
  template <class Function>
  __device__ Lanes before(const Function& activation, const Lanes& x, Lanes gradient) const {
    if constexpr (kActivates<Function>) {
      FOR_EACH_LANE gradient[lane] *= tangent_of(activation, apply(x, lane)).slope;
    }
    return gradient;
  }
};

__device__ float& own_lane(Pack<float>& pack) {
  return reinterpret_cast<float*>(&pack)[thread_index() % kLanes];
}
__device__ float own_lane(const Pack<float>& pack) {
  return reinterpret_cast<const float*>(&pack)[thread_index() % kLanes];
}

__device__ void write_norm(float mean, float variance, float epsilon, In<float> weight,
                           In<float> bias, Out<Norm> norms) {
  const unsigned channel = thread_index();
  const bool is_real = channel < weight.size;
  const float inverse_stddev = 1 / sqrtf(variance + epsilon);
  Norm& norm = norms[channel / kLanes];
  own_lane(norm.mean) = mean;
  own_lane(norm.gain) = is_real ? weight[channel] * inverse_stddev : 0;
  own_lane(norm.offset) = is_real ? bias[channel] : 0;
  own_lane(norm.inverse_stddev) = is_real ? inverse_stddev : 0;
}

// This sums distances from the first row, because sums of the values themselves would cancel.
template <class T>
__global__ void sum_moments(Columns columns, In<Pack<T>> input, Out<float> partials) {
  Lanes sums[2]{};
  const Lanes pivot = columns.has_own() ? load(input[Columns::own()]) : Lanes{};
  const auto fetch = [&](unsigned i) { return input[i]; };
  columns.for_each_own(fetch, [&](unsigned /*i*/, const Pack<T>& pack) {
    const Lanes x = load(pack);
    FOR_EACH_LANE {
      const float distance = x[lane] - pivot[lane];
      sums[0][lane] += distance;
      sums[1][lane] = fmaf(distance, distance, sums[1][lane]);
    }
  });
  columns.write_partials(sums, partials);
}

template <class T>
__global__ void norm_from_moments(In<float> partials, In<T> first_row, float rows, float share,
                                  float epsilon, In<float> weight, In<float> bias, Out<Norm> norms,
                                  Out<float> slice_mean, Out<float> slice_variance) {
  float totals[2];
  if (!add_partials(partials, totals)) return;
  const unsigned channel = thread_index();
  const float distance = totals[0] / rows;
  const float mean = static_cast<float>(first_row[channel]) + distance;
  const float variance = rectified(fmaf(-distance, distance, totals[1] / rows));
  write_norm(mean, variance, epsilon, weight, bias, norms);
  if (channel >= weight.size) return;
  slice_mean[channel] = rows > 1 ? share * mean : 0;
  slice_variance[channel] = rows > 1 ? share * variance * (rows / (rows - 1)) : 0;
}

__global__ void norm_from_statistics(In<float> mean, In<float> variance, float epsilon,
                                     In<float> weight, In<float> bias, Out<Norm> norms) {
  const unsigned channel = thread_index();
  if (channel >= norms.size * kLanes) return;
  const bool is_real = channel < weight.size;
  write_norm(is_real ? mean[channel] : 0, is_real ? variance[channel] : 1, epsilon, weight, bias,
             norms);
}

template <class T, class Function>
__global__ void normalize(Columns columns, Function activation, In<Norm> norms, In<Pack<T>> input,
                          In<Pack<T>> addend, bool relu, Out<Pack<T>> output,
                          Out<std::uint8_t> masks) {
  if (!columns.has_own()) return;
  const ColumnNorm norm = ColumnNorm::of(norms[Columns::own()]);
  struct Row {
    Pack<T> input, addend;
  };
  const auto fetch = [&](unsigned i) { return Row{input[i], addend.at_or(i)}; };
  columns.for_each_own<kMostAtOnce<Function>>(fetch, [&](unsigned i, const Row& row) {
    Lanes y = load(row.input);
    const Lanes added = load(row.addend);
    unsigned mask = 0;
    FOR_EACH_LANE {
      y[lane] = norm.apply(y, lane) + added[lane];
      if constexpr (kActivates<Function>) y[lane] = tangent_of(activation, y[lane]).value;
      mask |= y[lane] > 0 ? 1U << lane : 0;
      if (relu) y[lane] = rectified(y[lane]);
    }
    store(y, output[i]);
    if (masks) masks[i] = mask;
  });
}

constexpr std::uint8_t kAllPass = 0xFF;

__device__ Lanes masked(Lanes gradient, unsigned mask) {
  FOR_EACH_LANE gradient[lane] = (mask >> lane & 1) != 0 ? gradient[lane] : 0;
  return gradient;
}

// The addend's gradient is the output's, merged and masked, so that is what the last pass reads.
template <class T, class Function>
__global__ void sum_gradients(Columns columns, Function activation, In<Norm> norms,
                              In<Pack<T>> input, In<Pack<T>> gradient, In<Pack<T>> second_gradient,
                              In<std::uint8_t> masks, Out<Pack<T>> addend_gradient,
                              Out<float> partials) {
  Lanes sums[2]{};
  const ColumnNorm norm = columns.has_own() ? ColumnNorm::of(norms[Columns::own()]) : ColumnNorm{};
  struct Row {
    Pack<T> input, gradient, second_gradient;
    unsigned mask;
  };
  const auto fetch = [&](unsigned i) {
    return Row{input[i], gradient[i], second_gradient.at_or(i), masks.at_or(i, kAllPass)};
  };
  columns.for_each_own<kMostAtOnce<Function>>(fetch, [&](unsigned i, const Row& row) {
    const Lanes x = load(row.input);
    Lanes g = load(row.gradient);
    const Lanes second = load(row.second_gradient);
    FOR_EACH_LANE g[lane] += second[lane];
    g = norm.before(activation, x, masked(g, row.mask));
    if (addend_gradient) store(g, addend_gradient[i]);
    FOR_EACH_LANE {
      sums[0][lane] += g[lane];
      sums[1][lane] = fmaf(g[lane], x[lane] - norm.mean[lane], sums[1][lane]);
    }
  });
  columns.write_partials(sums, partials);
}

__global__ void correction_from_sums(In<float> partials, In<Norm> norms, float rows,
                                     Out<Correction> corrections, Out<float> weight_gradient,
                                     Out<float> bias_gradient) {
  float totals[2];
  if (!add_partials(partials, totals)) return;
  const unsigned channel = thread_index();
  const float inverse_stddev = own_lane(norms[blockIdx.x].inverse_stddev);
  const float scale_gradient = totals[1] * inverse_stddev;
  own_lane(corrections[blockIdx.x].shift) = totals[0] / rows;
  own_lane(corrections[blockIdx.x].slope) = scale_gradient * inverse_stddev / rows;
  if (channel < bias_gradient.size) bias_gradient[channel] = totals[0];
  if (channel < weight_gradient.size) weight_gradient[channel] = scale_gradient;
}

template <class T, class Function>
__global__ void correct_gradient(Columns columns, Function activation, In<Norm> norms,
                                 In<Correction> corrections, In<Pack<T>> input,
                                 In<Pack<T>> gradient, In<std::uint8_t> masks,
                                 Out<Pack<T>> input_gradient) {
  if (!columns.has_own()) return;
  const ColumnNorm norm = ColumnNorm::of(norms[Columns::own()]);
  const Lanes shift = load(corrections[Columns::own()].shift);
  const Lanes slope = load(corrections[Columns::own()].slope);
  struct Row {
    Pack<T> input, gradient;
    unsigned mask;
  };
  const auto fetch = [&](unsigned i) {
    return Row{input[i], gradient[i], masks.at_or(i, kAllPass)};
  };
  columns.for_each_own<kMostAtOnce<Function>>(fetch, [&](unsigned i, const Row& row) {
    const Lanes x = load(row.input);
    Lanes g = norm.before(activation, x, masked(load(row.gradient), row.mask));
    FOR_EACH_LANE {
      g[lane] =
          fmaf(norm.mean[lane] - x[lane], slope[lane], g[lane] - shift[lane]) * norm.gain[lane];
    }
    store(g, input_gradient[i]);
  });
}

template <class T, class Function>
class BatchNormKernel final : public Kernel {
 public:
  BatchNormKernel(const BatchNorm& op, const KernelSpec& spec, Queue queue)
      : op_(op), training_(spec.training), queue_(queue), tensor_{spec.output}, columns_(tensor_) {
    if constexpr (kActivates<Function>) activation_.kind = *op.activation;
  }

  Needs needs() const override {
    const Index partial_bytes = columns_.partial_floats(2) * kFloatBytes;
    return {.saved_bytes = norm_bytes() + (has_masks() ? tensor_.packs() : 0),
            .forward_workspace_bytes = training_ ? partial_bytes : 0,
            .backward_workspace_bytes = correction_bytes() + partial_bytes,
            .backward_reads_inputs = kFirstInput,
            .adds_second_gradient = op_.add};
  }

  void forward(const Operands& io, const SliceContext& slice) override {
    const Index channels = tensor_.shape.c;
    const Index packs = tensor_.packs();
    const Index partials = columns_.partial_floats(2);
    if (training_) {
      launch(queue_, sum_moments<T>, columns_.summing_grid(2), columns_, {io.inputs[0], packs},
             {io.workspace, partials});
      launch(queue_, norm_from_moments<T>, columns_.totalling_grid(2), {io.workspace, partials},
             {io.inputs[0], tensor_.channels()}, columns_.rows, slice.share, op_.epsilon,
             {io.weight(), channels}, {io.bias(), channels}, {io.saved, columns_.count},
             {io.sums[BatchNorm::kMean], channels}, {io.sums[BatchNorm::kVariance], channels});
    } else {
      launch(queue_, norm_from_statistics, Grid::of(tensor_.channels()),
             {io.parameters[BatchNorm::kMean], channels},
             {io.parameters[BatchNorm::kVariance], channels}, op_.epsilon, {io.weight(), channels},
             {io.bias(), channels}, {io.saved, columns_.count});
    }
    launch(queue_, normalize<T, Function>, columns_.grid(), columns_, activation_,
           {io.saved, columns_.count}, {io.inputs[0], packs},
           {op_.add ? io.inputs[1] : nullptr, packs}, op_.relu, {io.output, packs},
           {masks(io), packs});
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    const Index channels = tensor_.shape.c;
    const Index packs = tensor_.packs();
    const In<Norm> norms(io.saved, columns_.count);
    const In<Pack<T>> input(io.inputs[0], packs);
    const In<float> partials(io.workspace + correction_bytes(), columns_.partial_floats(2));
    float* addend_gradient = op_.add ? io.input_gradients[1] : nullptr;
    launch(queue_, sum_gradients<T, Function>, columns_.summing_grid(2), columns_, activation_,
           norms, input, {io.output_gradient, packs}, {io.second_output_gradient, packs},
           {masks(io), packs}, {addend_gradient, packs}, {partials.data, partials.size});
    launch(queue_, correction_from_sums, columns_.totalling_grid(2), partials, norms, columns_.rows,
           {io.workspace, columns_.count}, {io.weight_gradient(), channels},
           {io.bias_gradient(), channels});
    launch(queue_, correct_gradient<T, Function>, columns_.grid(), columns_, activation_, norms,
           {io.workspace, columns_.count}, input,
           {op_.add ? addend_gradient : io.output_gradient, packs},
           {op_.add ? nullptr : masks(io), packs}, {io.input_gradients[0], packs});
  }

 private:
  bool has_masks() const { return op_.relu && training_; }
  Index norm_bytes() const { return columns_.count * Index{sizeof(Norm)}; }
  Index correction_bytes() const { return columns_.count * Index{sizeof(Correction)}; }
  std::byte* masks(const Operands& io) const {
    return has_masks() ? io.saved + norm_bytes() : nullptr;
  }

  BatchNorm op_;
  bool training_;
  Queue queue_;
  Nhwc tensor_;
  Columns columns_;
  Function activation_;
};

template <class T>
using PlainBatchNormKernel = BatchNormKernel<T, NoActivation>;
template <class T>
using ActivatedBatchNormKernel = BatchNormKernel<T, Activation>;

}  // namespace

std::unique_ptr<Kernel> make_kernel(const BatchNorm& op, const KernelSpec& spec, Queue queue) {
  return op.activation ? make_typed<ActivatedBatchNormKernel>(op, spec, queue)
                       : make_typed<PlainBatchNormKernel>(op, spec, queue);
}

}  // namespace trainerd::inline kernels::cuda
