// This is layer norm. A *team* of neighbouring threads takes each row, and finds it in the cache
// after its first pass. The parameters' gradients are sums over the rows, as a batch norm's are.
//
// With Form::adds_inputs, the first pass also adds a residual, and the backward pass its gradient.

#include <bit>

#include "kernels/cuda/own/column_sums.cuh"
#include "kernels/cuda/own/kernels.h"

namespace trainerd::inline kernels::cuda {
namespace {

struct RowMoments {
  float mean, inverse_stddev;

  __device__ float normalized(float value) const { return (value - mean) * inverse_stddev; }
};

struct Teams {
  static constexpr Index kPacksPerThread = 4;

  unsigned rows, row_packs, channels;
  unsigned size;  // It divides a warp.

  explicit Teams(Nhwc tensor)
      : rows(tensor.rows()),
        row_packs(tensor.row_packs()),
        channels(tensor.shape.c),
        size(std::min<unsigned>(std::bit_ceil<unsigned>(ceil_div(row_packs, kPacksPerThread)),
                                kWarpThreads)) {}

  Grid grid() const { return Grid::of(Index{rows} * size); }

  __device__ unsigned row() const { return thread_index() / size; }
  // A team without a row must still take part in its warp's shuffles.
  __device__ bool warp_has_a_row() const {
    return thread_index() / kWarpThreads * kWarpThreads / size < rows;
  }
  __device__ bool is_real(unsigned pack, int lane) const { return pack * kLanes + lane < channels; }
  __device__ float mean_of(float own_sum) const {
    return sum_across(size, own_sum) / static_cast<float>(channels);
  }
  // This calls visit(index in the tensor, index in the row) for this thread's packs.
  template <class Visit>
  __device__ void for_each_own(const Visit& visit) const {
    if (row() >= rows) return;
    for (unsigned pack = threadIdx.x % size; pack < row_packs; pack += size) {
      visit(row() * row_packs + pack, pack);
    }
  }
};

// If there is an addend, each thread writes its part of the sum and then reads that back.
template <class T>
__global__ void normalize_rows(Teams teams, float epsilon, In<Pack<T>> first, In<Pack<T>> addend,
                               In<float> weight, In<float> bias, Out<Pack<T>> both,
                               Out<Pack<T>> output, Out<RowMoments> saved) {
  if (!teams.warp_has_a_row()) return;
  const auto input = [&](unsigned i) { return load(addend ? both[i] : first[i]); };
  float sum = 0;
  teams.for_each_own([&](unsigned i, unsigned /*pack*/) {
    Lanes x = load(first[i]);
    if (addend) {
      const Lanes added = load(addend[i]);
      FOR_EACH_LANE x[lane] = rounded<T>(x[lane] + added[lane]);
      store(x, both[i]);
    }
    FOR_EACH_LANE sum += x[lane];
  });
  const float mean = teams.mean_of(sum);
  float squares = 0;
  teams.for_each_own([&](unsigned i, unsigned pack) {
    const Lanes x = input(i);
    FOR_EACH_LANE {
      if (teams.is_real(pack, lane)) squares = fmaf(x[lane] - mean, x[lane] - mean, squares);
    }
  });
  const RowMoments moments{mean, 1 / sqrtf(teams.mean_of(squares) + epsilon)};
  teams.for_each_own([&](unsigned i, unsigned pack) {
    const Lanes gain = load_channels(weight, pack);
    const Lanes offset = load_channels(bias, pack);
    Lanes y = input(i);
    FOR_EACH_LANE {
      const float value = fmaf(moments.normalized(y[lane]), gain[lane], offset[lane]);
      y[lane] = teams.is_real(pack, lane) ? value : 0;
    }
    store(y, output[i]);
    if (pack == 0 && saved) saved[teams.row()] = moments;
  });
}

template <class T>
__global__ void normalize_rows_backward(Teams teams, In<RowMoments> saved, In<Pack<T>> input,
                                        In<float> weight, In<Pack<T>> gradient,
                                        In<Pack<T>> residual_gradient, Out<Pack<T>> input_gradient,
                                        Out<Pack<T>> addend_gradient) {
  if (!teams.warp_has_a_row()) return;
  const RowMoments moments = teams.row() < teams.rows ? saved[teams.row()] : RowMoments{};
  const auto weighted_gradient = [&](unsigned i, unsigned pack) {
    const Lanes gain = load_channels(weight, pack);
    Lanes g = load(gradient[i]);
    FOR_EACH_LANE g[lane] *= gain[lane];
    return g;
  };
  float mean_gradient = 0;
  float slope = 0;
  teams.for_each_own([&](unsigned i, unsigned pack) {
    const Lanes x = load(input[i]);
    const Lanes g = weighted_gradient(i, pack);
    FOR_EACH_LANE {
      mean_gradient += g[lane];
      slope = fmaf(g[lane], moments.normalized(x[lane]), slope);
    }
  });
  mean_gradient = teams.mean_of(mean_gradient);
  slope = teams.mean_of(slope);
  teams.for_each_own([&](unsigned i, unsigned pack) {
    const Lanes x = load(input[i]);
    const Lanes residual = load(residual_gradient.at_or(i));
    Lanes g = weighted_gradient(i, pack);
    FOR_EACH_LANE {
      const float centred = fmaf(-slope, moments.normalized(x[lane]), g[lane] - mean_gradient);
      g[lane] =
          teams.is_real(pack, lane) ? fmaf(centred, moments.inverse_stddev, residual[lane]) : 0;
    }
    store(g, input_gradient[i]);
    if (addend_gradient) store(g, addend_gradient[i]);
  });
}

struct ParameterGradients {
  using HoldsViews = void;

  Out<float> weight, bias;

  __device__ void operator()(unsigned channel, const float (&totals)[2]) const {
    if (channel < weight.size) weight[channel] = totals[0];
    if (channel < bias.size) bias[channel] = totals[1];
  }
};

template <class T>
__global__ void sum_parameter_gradients(Columns columns, ColumnSums<2, ParameterGradients> result,
                                        In<RowMoments> saved, In<Pack<T>> input,
                                        In<Pack<T>> gradient) {
  Lanes sums[2]{};
  columns.for_each_own_row([&](unsigned row) {
    const RowMoments moments = saved[row];
    const Lanes x = load(input[row * columns.count + Columns::own()]);
    const Lanes g = load(gradient[row * columns.count + Columns::own()]);
    FOR_EACH_LANE {
      sums[0][lane] = fmaf(g[lane], moments.normalized(x[lane]), sums[0][lane]);
      sums[1][lane] += g[lane];
    }
  });
  result.write(columns, sums);
}

template <class T>
class LayerNormKernel final : public Kernel {
 public:
  LayerNormKernel(const LayerNorm& op, const KernelSpec& spec, Queue queue)
      : queue_(queue),
        epsilon_(op.epsilon),
        adds_(spec.form.adds_inputs),
        tensor_{spec.output},
        teams_(tensor_),
        columns_(tensor_),
        saved_rows_(spec.training ? tensor_.rows() : 0) {}

  Needs needs() const override {
    return {.saved_bytes = saved_rows_ * Index{sizeof(RowMoments)},
            .backward_workspace_bytes = columns_.partial_floats(2) * kFloatBytes,
            .backward_reads_inputs = adds_ ? kNoInput : kFirstInput};
  }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    const Index channels = tensor_.shape.c;
    launch(queue_, normalize_rows<T>, teams_.grid(), teams_, epsilon_,
           {io.inputs[0], tensor_.packs()}, {adds_ ? io.inputs[1] : nullptr, tensor_.packs()},
           {io.weight(), channels}, {io.bias(), channels}, {io.side_output, tensor_.packs()},
           {io.output, tensor_.packs()}, {io.saved, saved_rows_});
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    const Index channels = tensor_.shape.c;
    const In<RowMoments> saved(io.saved, saved_rows_);
    const In<Pack<T>> input(adds_ ? io.side_output : io.inputs[0], tensor_.packs());
    const In<Pack<T>> gradient(io.output_gradient, tensor_.packs());
    launch(queue_, normalize_rows_backward<T>, teams_.grid(), teams_, saved, input,
           {io.weight(), channels}, gradient, {io.side_gradient, tensor_.packs()},
           {io.input_gradients[0], tensor_.packs()},
           {adds_ ? io.input_gradients[1] : nullptr, tensor_.packs()});
    launch_sums(queue_, sum_parameter_gradients<T>, columns_, io.workspace,
                {{io.weight_gradient(), channels}, {io.bias_gradient(), channels}}, saved, input,
                gradient);
  }

 private:
  Queue queue_;
  float epsilon_;
  bool adds_;
  Nhwc tensor_;
  Teams teams_;
  Columns columns_;
  Index saved_rows_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const LayerNorm& op, const KernelSpec& spec, Queue queue) {
  return make_typed<LayerNormKernel>(op, spec, queue);
}

}  // namespace trainerd::inline kernels::cuda
