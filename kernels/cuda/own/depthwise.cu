// This is a convolution with one filter for each channel. It has no matrix product for Tensor Cores
// to do. A thread takes a *strip* of neighbouring pixels in one pack, which share their weights.

#include "kernels/cuda/own/column_sums.cuh"
#include "kernels/cuda/own/kernels.h"

namespace trainerd::inline kernels::cuda {
namespace {

constexpr int kStrip = 4;
// For the weight gradient, a thread sums this many neighbouring cells of the window: a *run*.
constexpr int kRun = 4;

// Along one axis, this finds the position that a tap reads. The input's gradient is a convolution
// too, which reads the output's gradient through the inverse map.
struct TapAxis {
  int taps, stride, offset, dilation, divisor, length;

  static TapAxis forward(const WindowAxis& axis, Index inputs) {
    return {static_cast<int>(axis.size),
            static_cast<int>(axis.stride),
            static_cast<int>(-axis.pad_before),
            static_cast<int>(axis.dilation),
            1,
            static_cast<int>(inputs)};
  }
  static TapAxis backward(const WindowAxis& axis, Index outputs) {
    const TapAxis map = forward(axis, outputs);
    return {map.taps, 1, -map.offset, -map.dilation, map.stride, map.length};
  }

  // The result is negative if the tap reads nothing.
  __device__ int source(int position, int tap) const {
    int at = position * stride + offset + tap * dilation;
    if (divisor > 1) at = at % divisor == 0 ? at / divisor : -1;
    return at < length ? at : -1;
  }
};

struct Sweep {
  Extent source, target, strips;
  TapAxis rows, columns;
  Index strip_count;  // It counts each pack's strips.

  static Sweep of(Shape from, Shape to, TapAxis rows, TapAxis columns) {
    const Nhwc strips{{to.n, to.c, to.h, ceil_div(to.w, kStrip)}};
    return {Extent({from}), Extent({to}), Extent(strips), rows, columns, strips.packs()};
  }

  constexpr int runs_across() const { return (columns.taps + kRun - 1) / kRun; }
  __device__ Extent::Place first_of(unsigned strip) const {
    Extent::Place at = strips.place_of(strip);
    at.x *= kStrip;
    return at;
  }
};

// The weights are [cell][pack].
template <class T>
__global__ void convolve_channels(Sweep sweep, In<Pack<T>> values, In<Pack<T>> weights,
                                  In<float> bias, bool relu, Out<Pack<T>> output) {
  if (thread_index() >= sweep.strip_count) return;
  const Extent::Place at = sweep.first_of(thread_index());
  Lanes sums[kStrip];
  UNROLLED for (Lanes& sum : sums) sum = load_channels(bias, at.pack);
  NOT_UNROLLED for (int row = 0; row < sweep.rows.taps; ++row) {
    const int y = sweep.rows.source(at.y, row);
    if (y < 0) continue;
    NOT_UNROLLED for (int column = 0; column < sweep.columns.taps; ++column) {
      const int cell = row * sweep.columns.taps + column;
      const Lanes w = load(weights[cell * sweep.source.row_packs + at.pack]);
      UNROLLED for (int k = 0; k < kStrip; ++k) {
        const int x = sweep.columns.source(at.x + k, column);
        if (x < 0) continue;
        const Lanes value = load(values[sweep.source.index_of({at.n, y, x, at.pack})]);
        FOR_EACH_LANE sums[k][lane] = fmaf(value[lane], w[lane], sums[k][lane]);
      }
    }
  }
  UNROLLED for (int k = 0; k < kStrip; ++k) {
    if (at.x + k >= sweep.target.width) continue;
    FOR_EACH_LANE sums[k][lane] = relu ? rectified(sums[k][lane]) : sums[k][lane];
    store(sums[k], output[sweep.target.index_of({at.n, at.y, at.x + k, at.pack})]);
  }
}

// In the weight gradient's sums, each run of each pack is a column.
struct Run {
  int pack, row, first_column;

  __device__ Run(int column, int row_packs, int runs_across)
      : pack(column % row_packs),
        row(column / row_packs / runs_across),
        first_column(column / row_packs % runs_across * kRun) {}
};

struct RunGradients {
  using HoldsViews = void;

  int rows, columns, row_packs, runs_across;
  Out<float> weight_gradient;

  __device__ void operator()(unsigned place, const float (&totals)[kRun]) const {
    const Run run(static_cast<int>(place / kLanes), row_packs, runs_across);
    const Index channel = run.pack * kLanes + place % kLanes;
    const Index first = (channel * rows + run.row) * columns + run.first_column;
    if (first >= weight_gradient.size) return;
    UNROLLED for (int tap = 0; tap < kRun; ++tap) {
      if (run.first_column + tap < columns) weight_gradient[first + tap] = totals[tap];
    }
  }
};

template <class T>
__global__ void sum_weight_gradients(Columns columns, ColumnSums<kRun, RunGradients> result,
                                     Sweep sweep, In<Pack<T>> input, In<Pack<T>> gradient) {
  const Run run(Columns::own(), sweep.source.row_packs, sweep.runs_across());
  Lanes sums[kRun]{};
  columns.for_each_own_row([&](unsigned strip) {
    Extent::Place at = sweep.first_of(strip * sweep.strips.row_packs + run.pack);
    const int y = sweep.rows.source(at.y, run.row);
    if (y < 0) return;
    NOT_UNROLLED for (int k = 0; k < kStrip && at.x < sweep.target.width; ++k, ++at.x) {
      const Lanes g = load(gradient[sweep.target.index_of(at)]);
      UNROLLED for (int tap = 0; tap < kRun; ++tap) {
        const int x = sweep.columns.source(at.x, run.first_column + tap);
        if (x < 0 || run.first_column + tap >= sweep.columns.taps) continue;
        const Lanes value = load(input[sweep.source.index_of({at.n, y, x, at.pack})]);
        FOR_EACH_LANE sums[tap][lane] = fmaf(value[lane], g[lane], sums[tap][lane]);
      }
    }
  });
  result.write(columns, sums);
}

template <class T>
class DepthwiseKernel final : public Kernel {
 public:
  DepthwiseKernel(const Conv& op, const KernelSpec& spec, Queue queue)
      : queue_(queue),
        input_{spec.inputs[0]},
        output_{spec.output},
        filters_{{1, op.filters, op.window.cells()}},
        epilogue_{output_, op.relu},
        forward_(Sweep::of(input_.shape, output_.shape,
                           TapAxis::forward(op.window.rows, input_.shape.h),
                           TapAxis::forward(op.window.columns, input_.shape.w))),
        backward_(Sweep::of(output_.shape, input_.shape,
                            TapAxis::backward(op.window.rows, output_.shape.h),
                            TapAxis::backward(op.window.columns, output_.shape.w))),
        runs_(forward_.strip_count / output_.row_packs(),
              op.window.rows.size * forward_.runs_across() * output_.row_packs()) {}

  Needs needs() const override {
    return {.backward_workspace_bytes = std::max(runs_.partial_floats(kRun) * kFloatBytes,
                                                 epilogue_.backward_workspace_bytes()),
            .backward_reads_inputs = kFirstInput,
            .backward_reads_output = epilogue_.relu,
            .weights = WorkingWeights{filters_, filters_.working_copy().bytes(queue_.precision)}};
  }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    launch(queue_, convolve_channels<T>, Grid::of(forward_.strip_count), forward_,
           {io.inputs[0], input_.packs()}, weights(io), {io.bias(), output_.shape.c},
           epilogue_.relu, {io.output, output_.packs()});
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    epilogue_.backward(queue_, io.output, io.output_gradient, io.bias_gradient(), io.workspace);
    const In<Pack<T>> gradient(io.output_gradient, output_.packs());
    const RunGradients finish{forward_.rows.taps,
                              forward_.columns.taps,
                              forward_.source.row_packs,
                              forward_.runs_across(),
                              {io.weight_gradient(), filters_.canonical_size()}};
    launch_sums(queue_, sum_weight_gradients<T>, runs_, io.workspace, finish, forward_,
                {io.inputs[0], input_.packs()}, gradient);
    if (io.input_gradients[0] == nullptr) return;
    launch(queue_, convolve_channels<T>, Grid::of(backward_.strip_count), backward_, gradient,
           weights(io), {}, false, {io.input_gradients[0], input_.packs()});
  }

 private:
  In<Pack<T>> weights(const Operands& io) const {
    return {io.working_weights, filters_.cells * output_.row_packs()};
  }

  Queue queue_;
  Nhwc input_;
  Nhwc output_;
  Filters filters_;  // The weights lie as those of one filter over all channels would.
  Epilogue epilogue_;
  Sweep forward_;
  Sweep backward_;
  Columns runs_;
};

}  // namespace

std::unique_ptr<Kernel> make_depthwise(const Conv& op, const KernelSpec& spec, Queue queue) {
  return make_typed<DepthwiseKernel>(op, spec, queue);
}

}  // namespace trainerd::inline kernels::cuda
