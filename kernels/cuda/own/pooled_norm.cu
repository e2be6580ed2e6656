// This is Form::pool: a batch norm, its ReLU and a max pool, as in the stem of a ResNet. Only the
// maxima get a gradient, so the backward pass sums over the pooled tensor. For that, the forward
// pass saves the input of each maximum.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/norms.cuh"
#include "kernels/cuda/own/pooling.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

// This argmax stands for a maximum that the ReLU has cut off. No window has so many cells.
constexpr unsigned kNoCell = 0xFF;

// Values are rounded before they are compared, so that ties fall as they do in a pool of its own.
template <class T>
__global__ void normalize_and_pool(PoolGeometry geometry, In<float> norms, In<Pack<T>> input,
                                   bool relu, Out<Pack<T>> output, Out<Pack<T>> chosen_inputs,
                                   Out<Argmax> argmax) {
  const unsigned i = thread_index();
  if (i >= output.size) return;
  const Extent::Place out = geometry.output.place_of(i);
  const ColumnNorm norm = ColumnNorm::of(norms, out.pack);
  Lanes result{};
  Lanes chosen{};
  unsigned cells[kLanes]{};
  bool is_first = true;
  geometry.for_each_input(out, [&](Extent::Place in) {
    const Lanes x = load(input[geometry.input.index_of(in)]);
    FOR_EACH_LANE {
      const float y = rounded<T>(relu ? rectified(norm.apply(x, lane)) : norm.apply(x, lane));
      if (is_first || y > result[lane] || std::isnan(y)) {
        result[lane] = y;
        chosen[lane] = x[lane];
        cells[lane] = geometry.cell(out, in);
      }
    }
    is_first = false;
  });
  Argmax all = 0;
  FOR_EACH_LANE all |= Argmax{relu && result[lane] <= 0 ? kNoCell : cells[lane]} << 8 * lane;
  store(result, output[i]);
  store(chosen, chosen_inputs[i]);
  argmax[i] = all;
}

// If there are two gradients, their sum is left in `merged_gradient` for the last pass.
template <class T>
__global__ void sum_pooled_gradients(Columns columns, ColumnSums<2, NormGradients> result,
                                     In<float> norms, In<Pack<T>> chosen_inputs, In<Argmax> argmax,
                                     In<Pack<T>> gradient, In<Pack<T>> second_gradient,
                                     Out<Pack<T>> merged_gradient) {
  Lanes sums[2]{};
  const Lanes mean = load_norm(norms, NormPart::mean, columns.has_own() ? Columns::own() : 0);
  struct Row {
    Pack<T> input, gradient, second_gradient;
    Argmax cells;
  };
  const auto fetch = [&](unsigned i) {
    return Row{chosen_inputs[i], gradient[i], second_gradient.at_or(i), argmax[i]};
  };
  columns.for_each_own(fetch, [&](unsigned i, const Row& row) {
    Lanes g = load(row.gradient);
    const Lanes more = load(row.second_gradient);
    FOR_EACH_LANE g[lane] += more[lane];
    if (merged_gradient) store(g, merged_gradient[i]);
    const Lanes x = load(row.input);
    FOR_EACH_LANE {
      const float passed = cell_of(row.cells, lane) == kNoCell ? 0 : g[lane];
      sums[0][lane] += passed;
      sums[1][lane] = fmaf(passed, x[lane] - mean[lane], sums[1][lane]);
    }
  });
  result.write(columns, sums);
}

template <class T>
__global__ void correct_pooled_gradient(Columns columns, PoolGeometry geometry,
                                        Corrections corrections, In<Pack<T>> input,
                                        In<Pack<T>> gradient, In<Argmax> argmax,
                                        Out<Pack<T>> input_gradient) {
  if (!columns.has_own()) return;
  const ColumnCorrection correction = corrections.of_column(Columns::own());
  const auto fetch = [&](unsigned i) { return input[i]; };
  columns.for_each_own<2>(fetch, [&](unsigned i, const Pack<T>& x) {
    const Lanes g = gather_from_maxima(geometry, geometry.input.place_of(i), gradient, argmax);
    store(correction.apply(load(x), g), input_gradient[i]);
  });
}

template <class T>
class PooledNormKernel final : public Kernel {
 public:
  PooledNormKernel(const BatchNorm& op, const KernelSpec& spec, Queue queue)
      : queue_(queue),
        layer_{op, {spec.inputs[0]}},
        pooled_{spec.output},
        geometry_(PoolGeometry::of(spec.form.pool->window, spec.inputs[0], spec.output)) {
    saved_.add(layer_.saved_bytes());
    chosen_inputs_ = saved_.add(pooled_.bytes(queue.precision));
    argmax_ = saved_.add(pooled_.packs() * Index{sizeof(Argmax)});
  }

  Needs needs() const override {
    return {.saved_bytes = saved_.bytes(),
            .forward_workspace_bytes = layer_.workspace_bytes(),
            .backward_workspace_bytes = Columns(pooled_).partial_floats(2) * kFloatBytes,
            .backward_reads_inputs = kFirstInput,
            .adds_second_gradient = true};
  }

  void forward(const Operands& io, const SliceContext& slice) override {
    const Index outputs = pooled_.packs();
    layer_.use_batch_statistics(queue_, io, slice);
    launch(queue_, normalize_and_pool<T>, Grid::of(outputs), geometry_, norms_in(layer_, io),
           {io.inputs[0], layer_.tensor.packs()}, layer_.op.relu, {io.output, outputs},
           {io.saved + chosen_inputs_, outputs}, {io.saved + argmax_, outputs});
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    const Index inputs = layer_.tensor.packs();
    const Index outputs = pooled_.packs();
    const In<Argmax> argmax(io.saved + argmax_, outputs);
    const In<Pack<T>> gradient(io.output_gradient, outputs);
    launch_sums(queue_, sum_pooled_gradients<T>, Columns(pooled_), io.workspace,
                NormGradients::of(layer_, io), norms_in(layer_, io),
                {io.saved + chosen_inputs_, outputs}, argmax, gradient,
                {io.second_output_gradient, outputs},
                {io.second_output_gradient != nullptr ? io.output_gradient : nullptr, outputs});
    const Columns columns(layer_.tensor);
    launch(queue_, correct_pooled_gradient<T>, columns.grid(), columns, geometry_,
           Corrections::of(layer_, io), {io.inputs[0], inputs}, gradient, argmax,
           {io.input_gradients[0], inputs});
  }

 private:
  Queue queue_;
  NormLayer layer_;
  Nhwc pooled_;
  PoolGeometry geometry_;
  WorkspaceLayout saved_;
  Index chosen_inputs_ = 0;
  Index argmax_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> make_pooled_norm(const BatchNorm& op, const KernelSpec& spec, Queue queue) {
  return make_typed<PooledNormKernel>(op, spec, queue);
}

}  // namespace trainerd::inline kernels::cuda
