// This is batch norm, fused with its residual add and its ReLU. Each direction sums over the rows,
// and then maps. The ReLU saves one bit a value, so the output need not be kept. The layer may
// apply another activation instead, whose input the backward pass computes again.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/norms.cuh"
#include "kernels/cuda/own/tangents.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

// Kernels are compiled with an Activation and without one, so that a plain batch norm does not pay
// for the registers. An activation's arithmetic is long, so it is unrolled less.
struct NoActivation {};
// cuDNN saves no bits for a ReLU that it applies, so the backward pass computes its input again.
struct UnsavedRelu {};
template <class Function>
constexpr bool kActivates = std::is_same_v<Function, Activation>;
template <class Function>
constexpr int kMostAtOnce = kActivates<Function> ? 2 : 4;

// This takes a gradient back through the activation.
template <class Function>
__device__ Lanes before(const Function& activation, const ColumnNorm& norm, const Lanes& x,
                        Lanes gradient) {
  if constexpr (kActivates<Function>) {
    FOR_EACH_LANE gradient[lane] *= tangent_of(activation, norm.apply(x, lane)).slope;
  } else if constexpr (std::is_same_v<Function, UnsavedRelu>) {
    FOR_EACH_LANE gradient[lane] = norm.apply(x, lane) > 0 ? gradient[lane] : 0;
  }
  return gradient;
}

template <class T, class Function>
__global__ void normalize(Columns columns, Function activation, In<float> norms, In<Pack<T>> input,
                          In<Pack<T>> addend, bool relu, float ceiling, Out<Pack<T>> output,
                          Out<std::uint8_t> masks) {
  if (!columns.has_own()) return;
  const ColumnNorm norm = ColumnNorm::of(norms, Columns::own());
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
    if (ceiling < INFINITY) {
      FOR_EACH_LANE {
        const bool is_capped = rounded<T>(y[lane]) >= ceiling;
        mask &= is_capped ? ~(1U << lane) : ~0U;
        y[lane] = is_capped ? ceiling : y[lane];
      }
    }
    store(y, output[i]);
    if (masks) masks[i] = mask;
  });
}

// The addend's gradient is the output's, merged and masked, so that is what the last pass reads.
template <class T, class Function>
__global__ void sum_gradients(Columns columns, ColumnSums<2, NormGradients> result,
                              Function activation, In<float> norms, In<Pack<T>> input,
                              In<Pack<T>> gradient, In<Pack<T>> second_gradient,
                              In<std::uint8_t> masks, Out<Pack<T>> addend_gradient) {
  Lanes sums[2]{};
  const ColumnNorm norm = columns.has_own() ? ColumnNorm::of(norms, Columns::own()) : ColumnNorm{};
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
    g = before(activation, norm, x, masked(g, row.mask));
    if (addend_gradient) store(g, addend_gradient[i]);
    FOR_EACH_LANE {
      sums[0][lane] += g[lane];
      sums[1][lane] = fmaf(g[lane], x[lane] - norm.mean[lane], sums[1][lane]);
    }
  });
  result.write(columns, sums);
}

// The two gradients may be one tensor.
template <class T, class Function>
__global__ void correct_gradient(Columns columns, Function activation, Corrections corrections,
                                 In<Pack<T>> input, In<Pack<T>> gradient, In<std::uint8_t> masks,
                                 Out<Pack<T>> input_gradient) {
  if (!columns.has_own()) return;
  const ColumnCorrection correction = corrections.of_column(Columns::own());
  struct Row {
    Pack<T> input, gradient;
    unsigned mask;
  };
  const auto fetch = [&](unsigned i) {
    return Row{input[i], gradient[i], masks.at_or(i, kAllPass)};
  };
  columns.for_each_own<kMostAtOnce<Function>>(fetch, [&](unsigned i, const Row& row) {
    const Lanes x = load(row.input);
    const Lanes g = before(activation, correction.norm, x, masked(load(row.gradient), row.mask));
    store(correction.apply(x, g), input_gradient[i]);
  });
}

template <class T, class Function>
class BatchNormKernel final : public Kernel {
 public:
  BatchNormKernel(const BatchNorm& op, const KernelSpec& spec, Queue queue)
      : layer_{op, {spec.output}},
        training_(spec.training),
        relu_(op.relu || spec.form.ceiling),
        ceiling_(static_cast<float>(static_cast<T>(spec.form.ceiling.value_or(INFINITY)))),
        queue_(queue),
        packs_(layer_.tensor.packs()),
        mapping_(Columns(layer_.tensor).walked(spec.form)) {
    if constexpr (kActivates<Function>) activation_.kind = *op.activation;
  }

  Needs needs() const override {
    return {.saved_bytes = layer_.saved_bytes() + (has_masks() ? packs_ : 0),
            .forward_workspace_bytes = training_ ? layer_.workspace_bytes() : 0,
            .backward_workspace_bytes = layer_.workspace_bytes(),
            .backward_reads_inputs = kFirstInput,
            .adds_second_gradient = adds()};
  }

  void forward(const Operands& io, const SliceContext& slice) override {
    if (training_) {
      layer_.use_batch_statistics(queue_, io, slice);
    } else {
      layer_.use_running_statistics(queue_, io);
    }
    launch(queue_, normalize<T, Function>, mapping_.grid(), mapping_, activation_,
           norms_in(layer_, io), {io.inputs[0], packs_}, {adds() ? io.inputs[1] : nullptr, packs_},
           relu_, ceiling_, {io.output, packs_}, {masks(io), packs_});
  }

  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    const In<Pack<T>> input(io.inputs[0], packs_);
    float* addend_gradient = adds() ? io.input_gradients[1] : nullptr;
    launch_sums(queue_, sum_gradients<T, Function>, Columns(layer_.tensor), io.workspace,
                NormGradients::of(layer_, io), activation_, norms_in(layer_, io), input,
                {io.output_gradient, packs_}, {io.second_output_gradient, packs_},
                {masks(io), packs_}, {addend_gradient, packs_});
    launch(queue_, correct_gradient<T, Function>, mapping_.grid(), mapping_, activation_,
           Corrections::of(layer_, io), input,
           {adds() ? addend_gradient : io.output_gradient, packs_},
           {adds() ? nullptr : masks(io), packs_}, {io.input_gradients[0], packs_});
  }

 private:
  bool adds() const { return layer_.op.add; }
  bool has_masks() const { return relu_ && training_; }
  std::byte* masks(const Operands& io) const {
    return has_masks() ? io.saved + layer_.saved_bytes() : nullptr;
  }

  NormLayer layer_;
  bool training_;
  bool relu_;
  float ceiling_;  // It is rounded to the output's precision.
  Queue queue_;
  Index packs_;
  Columns mapping_;
  Function activation_;
};

template <class T>
using PlainBatchNormKernel = BatchNormKernel<T, NoActivation>;
template <class T>
using ActivatedBatchNormKernel = BatchNormKernel<T, Activation>;

template <class Function>
void correct_in_place(Queue queue, const NormLayer& layer, const Operands& io) {
  const Columns columns(layer.tensor);
  const Index packs = layer.tensor.packs();
  launch(queue, correct_gradient<__half, Function>, columns.grid(), columns, {},
         Corrections::of(layer, io), {io.inputs[0], packs}, {io.input_gradients[0], packs}, {},
         {io.input_gradients[0], packs});
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(const BatchNorm& op, const KernelSpec& spec, Queue queue) {
  if (spec.form.addend_norm) return make_norm_pair(op, spec, queue);
  if (spec.form.pool) return make_pooled_norm(op, spec, queue);
  return op.activation ? make_typed<ActivatedBatchNormKernel>(op, spec, queue)
                       : make_typed<PlainBatchNormKernel>(op, spec, queue);
}

void differentiate_rectified_norm(Queue queue, const NormLayer& layer, const Operands& io) {
  const Index packs = layer.tensor.packs();
  launch_sums(queue, sum_gradients<__half, UnsavedRelu>, Columns(layer.tensor), io.workspace,
              NormGradients::of(layer, io), {}, norms_in(layer, io), {io.inputs[0], packs},
              {io.input_gradients[0], packs}, {}, {}, {});
  correct_in_place<UnsavedRelu>(queue, layer, io);
}

void correct_masked_gradient(Queue queue, const NormLayer& layer, const Operands& io) {
  correct_in_place<NoActivation>(queue, layer, io);
}

}  // namespace trainerd::inline kernels::cuda
