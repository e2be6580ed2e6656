// This is Form::addend_norm: the sum of two batch norms, as at the end of a residual block whose
// shortcut is a convolution. Neither norm's own output is ever written.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/norms.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

// Two norms' constants take many registers, so fewer rows are fetched at once.
constexpr int kPairRowsAtOnce = 2;

template <class T>
__global__ void normalize_pair(Columns columns, In<float> first_norms, In<float> second_norms,
                               In<Pack<T>> first, In<Pack<T>> second, bool relu,
                               Out<Pack<T>> output, Out<std::uint8_t> masks) {
  if (!columns.has_own()) return;
  const ColumnNorm first_norm = ColumnNorm::of(first_norms, Columns::own());
  const ColumnNorm second_norm = ColumnNorm::of(second_norms, Columns::own());
  struct Row {
    Pack<T> first, second;
  };
  const auto fetch = [&](unsigned i) { return Row{first[i], second[i]}; };
  columns.for_each_own<kPairRowsAtOnce>(fetch, [&](unsigned i, const Row& row) {
    Lanes y = load(row.first);
    const Lanes other = load(row.second);
    unsigned mask = 0;
    FOR_EACH_LANE {
      y[lane] = first_norm.apply(y, lane) + second_norm.apply(other, lane);
      mask |= y[lane] > 0 ? 1U << lane : 0;
      if (relu) y[lane] = rectified(y[lane]);
    }
    store(y, output[i]);
    if (masks) masks[i] = mask;
  });
}

// Both norms get the same gradient, so they share its sum.
struct PairGradients {
  using HoldsViews = void;

  NormGradients first, second;

  __device__ void operator()(unsigned channel, const float (&totals)[3]) const {
    first(channel, {totals[0], totals[1]});
    second(channel, {totals[0], totals[2]});
  }
};

// This leaves the merged and masked gradient in place of the first, for the last pass.
template <class T>
__global__ void sum_pair_gradients(Columns columns, ColumnSums<3, PairGradients> result,
                                   In<float> first_norms, In<float> second_norms, In<Pack<T>> first,
                                   In<Pack<T>> second, InOut<Pack<T>> gradient,
                                   In<Pack<T>> second_gradient, In<std::uint8_t> masks) {
  Lanes sums[3]{};
  const unsigned column = columns.has_own() ? Columns::own() : 0;
  const Lanes first_mean = load_norm(first_norms, NormPart::mean, column);
  const Lanes second_mean = load_norm(second_norms, NormPart::mean, column);
  struct Row {
    Pack<T> first, second, gradient, second_gradient;
    unsigned mask;
  };
  const auto fetch = [&](unsigned i) {
    return Row{first[i], second[i], gradient[i], second_gradient.at_or(i),
               masks.at_or(i, kAllPass)};
  };
  columns.for_each_own<kPairRowsAtOnce>(fetch, [&](unsigned i, const Row& row) {
    Lanes g = load(row.gradient);
    const Lanes more = load(row.second_gradient);
    FOR_EACH_LANE g[lane] += more[lane];
    g = masked(g, row.mask);
    store(g, gradient[i]);
    const Lanes x = load(row.first);
    const Lanes other = load(row.second);
    FOR_EACH_LANE {
      sums[0][lane] += g[lane];
      sums[1][lane] = fmaf(g[lane], x[lane] - first_mean[lane], sums[1][lane]);
      sums[2][lane] = fmaf(g[lane], other[lane] - second_mean[lane], sums[2][lane]);
    }
  });
  result.write(columns, sums);
}

template <class T>
__global__ void correct_pair_gradients(Columns columns, Corrections first_corrections,
                                       Corrections second_corrections, In<Pack<T>> first,
                                       In<Pack<T>> second, In<Pack<T>> gradient,
                                       Out<Pack<T>> first_gradient, Out<Pack<T>> second_gradient) {
  if (!columns.has_own()) return;
  const ColumnCorrection first_correction = first_corrections.of_column(Columns::own());
  const ColumnCorrection second_correction = second_corrections.of_column(Columns::own());
  struct Row {
    Pack<T> first, second, gradient;
  };
  const auto fetch = [&](unsigned i) { return Row{first[i], second[i], gradient[i]}; };
  columns.for_each_own<kPairRowsAtOnce>(fetch, [&](unsigned i, const Row& row) {
    const Lanes g = load(row.gradient);
    store(first_correction.apply(load(row.first), g), first_gradient[i]);
    store(second_correction.apply(load(row.second), g), second_gradient[i]);
  });
}

template <class T>
class NormPairKernel final : public Kernel {
 public:
  NormPairKernel(const BatchNorm& op, const KernelSpec& spec, Queue queue)
      : queue_(queue),
        first_{op, {spec.output}},
        second_{
            *spec.form.addend_norm, {spec.output}, 1, NormLayer::kParameters, first_.saved_bytes()},
        packs_(first_.tensor.packs()),
        summing_(first_.tensor),
        mapping_(summing_.walked(spec.form)) {}

  Needs needs() const override {
    return {.saved_bytes = 2 * first_.saved_bytes() + (first_.op.relu ? packs_ : 0),
            .forward_workspace_bytes = first_.workspace_bytes(),
            .backward_workspace_bytes = summing_.partial_floats(3) * kFloatBytes,
            .backward_reads_inputs = kAllInputs,
            .adds_second_gradient = true};
  }

  void forward(const Operands& io, const SliceContext& slice) override {
    first_.use_batch_statistics(queue_, io, slice);
    second_.use_batch_statistics(queue_, io, slice);
    launch(queue_, normalize_pair<T>, mapping_.grid(), mapping_, norms_in(first_, io),
           norms_in(second_, io), {io.inputs[0], packs_}, {io.inputs[1], packs_}, first_.op.relu,
           {io.output, packs_}, {masks(io), packs_});
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    const In<Pack<T>> first(io.inputs[0], packs_);
    const In<Pack<T>> second(io.inputs[1], packs_);
    launch_sums(queue_, sum_pair_gradients<T>, summing_, io.workspace,
                {NormGradients::of(first_, io), NormGradients::of(second_, io)},
                norms_in(first_, io), norms_in(second_, io), first, second,
                {io.output_gradient, packs_}, {io.second_output_gradient, packs_},
                {masks(io), packs_});
    launch(queue_, correct_pair_gradients<T>, mapping_.grid(), mapping_,
           Corrections::of(first_, io), Corrections::of(second_, io), first, second,
           {io.output_gradient, packs_}, {io.input_gradients[0], packs_},
           {io.input_gradients[1], packs_});
  }

 private:
  std::byte* masks(const Operands& io) const {
    return first_.op.relu ? io.saved + 2 * first_.saved_bytes() : nullptr;
  }

  Queue queue_;
  NormLayer first_;
  NormLayer second_;
  Index packs_;
  Columns summing_;
  Columns mapping_;
};

}  // namespace

std::unique_ptr<Kernel> make_norm_pair(const BatchNorm& op, const KernelSpec& spec, Queue queue) {
  return make_typed<NormPairKernel>(op, spec, queue);
}

}  // namespace trainerd::inline kernels::cuda
