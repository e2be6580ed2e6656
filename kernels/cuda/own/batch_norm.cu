// Batch norm with its residual add and its ReLU. Each direction sums, totals and then maps. The
// ReLU leaves a mask of one bit for each value, so the backward pass need not read the output.

#include "kernels/cuda/own/columns.cuh"
#include "kernels/cuda/own/kernels.h"

namespace trainerd::cuda {
namespace {

// A column's numbers: output = (input - mean) * gain + offset. All zero in the padding.
struct Norm {
  Pack<float> mean, gain, offset, inverse_deviation;
};
// input' = (output' - shift - (input - mean) * slope) * gain
struct Correction {
  Pack<float> shift, slope;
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
  const float inverse_deviation = 1 / sqrtf(variance + epsilon);
  Norm& norm = norms[channel / kLanes];
  own_lane(norm.mean) = mean;
  own_lane(norm.gain) = is_real ? weight[channel] * inverse_deviation : 0;
  own_lane(norm.offset) = is_real ? bias[channel] : 0;
  own_lane(norm.inverse_deviation) = is_real ? inverse_deviation : 0;
}

// Sums of the distance from the first row. Sums of the values themselves would cancel.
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

template <class T>
__global__ void normalize(Columns columns, In<Norm> norms, In<Pack<T>> input, In<Pack<T>> addend,
                          bool relu, Out<Pack<T>> output, Out<std::uint8_t> masks) {
  if (!columns.has_own()) return;
  const Norm& norm = norms[Columns::own()];
  const Lanes mean = load(norm.mean);
  const Lanes gain = load(norm.gain);
  const Lanes offset = load(norm.offset);
  struct Row {
    Pack<T> input, addend;
  };
  const auto fetch = [&](unsigned i) { return Row{input[i], addend.at_or(i)}; };
  columns.for_each_own(fetch, [&](unsigned i, const Row& row) {
    Lanes y = load(row.input);
    const Lanes added = load(row.addend);
    unsigned mask = 0;
    FOR_EACH_LANE {
      y[lane] = fmaf(y[lane] - mean[lane], gain[lane], offset[lane]) + added[lane];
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
template <class T>
__global__ void sum_gradients(Columns columns, In<Norm> norms, In<Pack<T>> input,
                              In<Pack<T>> gradient, In<Pack<T>> second_gradient,
                              In<std::uint8_t> masks, Out<Pack<T>> addend_gradient,
                              Out<float> partials) {
  Lanes sums[2]{};
  const Lanes mean = columns.has_own() ? load(norms[Columns::own()].mean) : Lanes{};
  struct Row {
    Pack<T> input, gradient, second_gradient;
    unsigned mask;
  };
  const auto fetch = [&](unsigned i) {
    return Row{input[i], gradient[i], second_gradient.at_or(i), masks.at_or(i, kAllPass)};
  };
  columns.for_each_own(fetch, [&](unsigned i, const Row& row) {
    const Lanes x = load(row.input);
    Lanes g = load(row.gradient);
    const Lanes second = load(row.second_gradient);
    FOR_EACH_LANE g[lane] += second[lane];
    g = masked(g, row.mask);
    if (addend_gradient) store(g, addend_gradient[i]);
    FOR_EACH_LANE {
      sums[0][lane] += g[lane];
      sums[1][lane] = fmaf(g[lane], x[lane] - mean[lane], sums[1][lane]);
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
  const float inverse_deviation = own_lane(norms[blockIdx.x].inverse_deviation);
  const float scale_gradient = totals[1] * inverse_deviation;
  own_lane(corrections[blockIdx.x].shift) = totals[0] / rows;
  own_lane(corrections[blockIdx.x].slope) = scale_gradient * inverse_deviation / rows;
  if (channel < bias_gradient.size) bias_gradient[channel] = totals[0];
  if (channel < weight_gradient.size) weight_gradient[channel] = scale_gradient;
}

template <class T>
__global__ void correct_gradient(Columns columns, In<Norm> norms, In<Correction> corrections,
                                 In<Pack<T>> input, In<Pack<T>> gradient, In<std::uint8_t> masks,
                                 Out<Pack<T>> input_gradient) {
  if (!columns.has_own()) return;
  const Lanes mean = load(norms[Columns::own()].mean);
  const Lanes gain = load(norms[Columns::own()].gain);
  const Lanes shift = load(corrections[Columns::own()].shift);
  const Lanes slope = load(corrections[Columns::own()].slope);
  struct Row {
    Pack<T> input, gradient;
    unsigned mask;
  };
  const auto fetch = [&](unsigned i) {
    return Row{input[i], gradient[i], masks.at_or(i, kAllPass)};
  };
  columns.for_each_own(fetch, [&](unsigned i, const Row& row) {
    const Lanes x = load(row.input);
    Lanes g = masked(load(row.gradient), row.mask);
    FOR_EACH_LANE {
      g[lane] = fmaf(mean[lane] - x[lane], slope[lane], g[lane] - shift[lane]) * gain[lane];
    }
    store(g, input_gradient[i]);
  });
}

template <class T>
class BatchNormKernel final : public Kernel {
 public:
  BatchNormKernel(const BatchNorm& op, const KernelSpec& spec, Queue queue)
      : op_(op), training_(spec.training), queue_(queue), tensor_{spec.output}, columns_(tensor_) {}

  Needs needs() const override {
    const Index partial_bytes = columns_.partial_floats(2) * kFloatBytes;
    return {.saved_bytes = norm_bytes() + (has_masks() ? tensor_.packs() : 0),
            .forward_workspace_bytes = training_ ? partial_bytes : 0,
            .backward_workspace_bytes = correction_bytes() + partial_bytes,
            .backward_reads_input = true,
            .adds_second_gradient = op_.add};
  }

  void forward(const Operands& at, const SliceContext& slice) override {
    const Index channels = tensor_.shape.c;
    const Index packs = tensor_.packs();
    const Index partials = columns_.partial_floats(2);
    if (training_) {
      launch(queue_, sum_moments<T>, columns_.summing_grid(2), columns_, {at.inputs[0], packs},
             {at.workspace, partials});
      launch(queue_, norm_from_moments<T>, columns_.totalling_grid(2), {at.workspace, partials},
             {at.inputs[0], tensor_.channels()}, columns_.rows, slice.share, op_.epsilon,
             {at.weight, channels}, {at.bias, channels}, {at.saved, columns_.count},
             {at.slice_mean, channels}, {at.slice_variance, channels});
    } else {
      launch(queue_, norm_from_statistics, Grid::of(tensor_.channels()),
             {at.running_mean, channels}, {at.running_variance, channels}, op_.epsilon,
             {at.weight, channels}, {at.bias, channels}, {at.saved, columns_.count});
    }
    launch(queue_, normalize<T>, columns_.grid(), columns_, {at.saved, columns_.count},
           {at.inputs[0], packs}, {op_.add ? at.inputs[1] : nullptr, packs}, op_.relu,
           {at.output, packs}, {masks(at), packs});
  }

  void backward(const Operands& at, const SliceContext& /*slice*/) override {
    const Index channels = tensor_.shape.c;
    const Index packs = tensor_.packs();
    const In<Norm> norms(at.saved, columns_.count);
    const In<Pack<T>> input(at.inputs[0], packs);
    const In<float> partials(at.workspace + correction_bytes(), columns_.partial_floats(2));
    float* addend_gradient = op_.add ? at.input_gradients[1] : nullptr;
    launch(queue_, sum_gradients<T>, columns_.summing_grid(2), columns_, norms, input,
           {at.output_gradient, packs}, {at.second_output_gradient, packs}, {masks(at), packs},
           {addend_gradient, packs}, {partials.data, partials.size});
    launch(queue_, correction_from_sums, columns_.totalling_grid(2), partials, norms, columns_.rows,
           {at.workspace, columns_.count}, {at.weight_gradient, channels},
           {at.bias_gradient, channels});
    launch(queue_, correct_gradient<T>, columns_.grid(), columns_, norms,
           {at.workspace, columns_.count}, input,
           {op_.add ? addend_gradient : at.output_gradient, packs},
           {op_.add ? nullptr : masks(at), packs}, {at.input_gradients[0], packs});
  }

 private:
  bool has_masks() const { return op_.relu && training_; }
  Index norm_bytes() const { return columns_.count * Index{sizeof(Norm)}; }
  Index correction_bytes() const { return columns_.count * Index{sizeof(Correction)}; }
  std::byte* masks(const Operands& at) const {
    return has_masks() ? at.saved + norm_bytes() : nullptr;
  }

  BatchNorm op_;
  bool training_;
  Queue queue_;
  Nhwc tensor_;
  Columns columns_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const BatchNorm& op, const KernelSpec& spec, Queue queue) {
  return make_typed<BatchNormKernel>(op, spec, queue);
}

}  // namespace trainerd::cuda
