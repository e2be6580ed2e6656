// This is bicubic resizing. Each pass first tabulates the weights along both axes. Then each thread
// gathers one pack of its result, in both directions, so nothing needs an atomic.

#include "kernels/bicubic.h"
#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/launch.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

// Each target position has a thread, which writes its sources and its row of the weights,
// [target][source]. In the backward pass the targets are the inputs.
__global__ void tabulate_weights(BicubicAxis axis, bool is_backward, Out<Range> sources,
                                 Out<float> weights) {
  const Index target = thread_index();
  if (target >= sources.size) return;
  const Index length = is_backward ? axis.outputs : axis.inputs;
  Range found{length, 0};
  for (Index source = 0; source < length; ++source) {
    const Index input = is_backward ? target : source;
    const Index output = is_backward ? source : target;
    const Range taps = axis.taps(output);
    if (input < taps.begin || input >= taps.end) continue;
    found = {std::min(found.begin, source), source + 1};
    weights[target * length + source] = axis.weight(output, input);
  }
  sources[target] = found;
}

template <class T>
__global__ void interpolate(In<Range> rows, In<float> row_weights, In<Range> columns,
                            In<float> column_weights, Extent source, In<Pack<T>> from,
                            Extent target, Out<Pack<T>> to) {
  if (thread_index() >= to.size) return;
  const Extent::Place at = target.place_of(thread_index());
  const Range ys = rows[at.y];
  const Range xs = columns[at.x];
  Lanes sums{};
  NOT_UNROLLED for (int y = ys.begin; y < ys.end; ++y) {
    NOT_UNROLLED for (int x = xs.begin; x < xs.end; ++x) {
      const float weight =
          row_weights[at.y * source.height + y] * column_weights[at.x * source.width + x];
      const Lanes value = load(from[source.index_of({at.n, y, x, at.pack})]);
      FOR_EACH_LANE sums[lane] = fmaf(value[lane], weight, sums[lane]);
    }
  }
  store(sums, to[thread_index()]);
}

template <class T>
class ResizeKernel final : public Kernel {
 public:
  ResizeKernel(const Resize& op, const KernelSpec& spec, Queue queue)
      : queue_(queue),
        input_{spec.inputs[0]},
        output_{spec.output},
        rows_(reserve({input_.shape.h, op.rows, op.antialias})),
        columns_(reserve({input_.shape.w, op.columns, op.antialias})) {}

  Needs needs() const override {
    return {.forward_workspace_bytes = workspace_.bytes(),
            .backward_workspace_bytes = workspace_.bytes()};
  }
  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    run(false, input_, io.inputs[0], output_, io.output, io.workspace);
  }
  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    run(true, output_, io.output_gradient, input_, io.input_gradients[0], io.workspace);
  }

 private:
  // An axis has its two tables at these offsets in the workspace.
  struct Tables {
    BicubicAxis axis;
    Index sources, weights;
  };

  Tables reserve(BicubicAxis axis) {
    return {axis, workspace_.add(std::max(axis.inputs, axis.outputs) * Index{sizeof(Range)}),
            workspace_.add(axis.inputs * axis.outputs * kFloatBytes)};
  }

  std::pair<In<Range>, In<float>> fill(const Tables& tables, bool is_backward,
                                       std::byte* workspace) const {
    const Index targets = is_backward ? tables.axis.inputs : tables.axis.outputs;
    const In<Range> sources(workspace + tables.sources, targets);
    const In<float> weights(workspace + tables.weights, tables.axis.inputs * tables.axis.outputs);
    launch(queue_, tabulate_weights, Grid::of(targets), tables.axis, is_backward,
           {sources.data, sources.size}, {weights.data, weights.size});
    return {sources, weights};
  }

  void run(bool is_backward, Nhwc source, const float* from, Nhwc target, float* to,
           std::byte* workspace) const {
    const auto [rows, row_weights] = fill(rows_, is_backward, workspace);
    const auto [columns, column_weights] = fill(columns_, is_backward, workspace);
    launch(queue_, interpolate<T>, Grid::of(target.packs()), rows, row_weights, columns,
           column_weights, Extent(source), {from, source.packs()}, Extent(target),
           {to, target.packs()});
  }

  Queue queue_;
  Nhwc input_;
  Nhwc output_;
  WorkspaceLayout workspace_;
  Tables rows_;
  Tables columns_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Resize& op, const KernelSpec& spec, Queue queue) {
  return make_typed<ResizeKernel>(op, spec, queue);
}

}  // namespace trainerd::inline kernels::cuda
