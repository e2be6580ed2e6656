// These are the losses. Softmax cross-entropy also gives the label's rank, from which top-1 and
// top-5 follow.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/launch.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

struct Logits {
  int classes;
  int row_packs;
};

// A class's probability is exp(logit - largest) / sum.
struct Normalizer {
  float largest;
  float sum;
};

// Each sample has a warp.
template <class T>
__global__ void cross_entropy(Logits shape, In<Pack<T>> logits, In<Target> targets,
                              Out<float> losses, Out<std::int32_t> label_ranks,
                              Out<Normalizer> normalizers) {
  const unsigned n = thread_index() / kWarpThreads;
  if (n >= losses.size) return;
  const auto for_each_own = [&](const auto& visit) {
    for (int pack = threadIdx.x % kWarpThreads; pack < shape.row_packs; pack += kWarpThreads) {
      const Lanes x = load(logits[n * shape.row_packs + pack]);
      FOR_EACH_LANE if (pack * kLanes + lane < shape.classes) visit(pack * kLanes + lane, x[lane]);
    }
  };
  const Target target = targets[n];
  const int label = target.label;
  float largest = -INFINITY;
  float own = 0;
  for_each_own([&](int c, float logit) {
    largest = fmaxf(largest, logit);
    if (c == label) own = logit;
  });
  largest = max_across(kWarpThreads, largest);
  own = sum_across(kWarpThreads, own);

  float sum = 0;
  float rank = 0;
  float gap_to_max = 0;
  for_each_own([&](int c, float logit) {
    sum += expf(logit - largest);
    gap_to_max += target.amount_of(c, shape.classes) * (largest - logit);
    if (logit > own || (logit == own && c < label)) ++rank;
  });
  sum = sum_across(kWarpThreads, sum);
  rank = sum_across(kWarpThreads, rank);
  gap_to_max = sum_across(kWarpThreads, gap_to_max);
  if (threadIdx.x % kWarpThreads > 0) return;
  losses[n] = target.total() * logf(sum) + gap_to_max;
  label_ranks[n] = static_cast<std::int32_t>(rank);
  normalizers[n] = {largest, sum};
}

template <class T>
__global__ void cross_entropy_gradient(Logits shape, In<Pack<T>> logits, In<Target> targets,
                                       In<Normalizer> normalizers, In<float> weights,
                                       Out<Pack<T>> gradient) {
  const unsigned i = thread_index();
  if (i >= gradient.size) return;
  const unsigned n = i / shape.row_packs;
  const Normalizer normalizer = normalizers[n];
  const Target target = targets[n];
  Lanes x = load(logits[i]);
  FOR_EACH_LANE {
    const int c = static_cast<int>(i % shape.row_packs) * kLanes + lane;
    const float probability = expf(x[lane] - normalizer.largest) / normalizer.sum;
    const float error = target.total() * probability - target.amount_of(c, shape.classes);
    x[lane] = c < shape.classes ? error * weights[n] : 0;
  }
  store(x, gradient[i]);
}

template <class T>
class LossKernel final : public Kernel {
 public:
  LossKernel(const SoftmaxCrossEntropy& /*op*/, const KernelSpec& spec, Queue queue)
      : queue_(queue),
        samples_(spec.output.n),
        packs_(Nhwc{spec.inputs[0]}.packs()),
        shape_{static_cast<int>(spec.inputs[0].c), static_cast<int>(packs_ / samples_)} {}

  Needs needs() const override {
    return {.saved_bytes = samples_ * Index{sizeof(Normalizer)},
            .backward_reads_inputs = kFirstInput};
  }
  void forward(const Operands& io, const SliceContext& slice) override {
    launch(queue_, cross_entropy<T>, Grid::of(samples_ * kWarpThreads), shape_,
           {io.inputs[0], packs_}, {slice.targets, samples_}, {io.output, samples_},
           {slice.label_ranks, samples_}, {io.saved, samples_});
  }
  void backward(const Operands& io, const SliceContext& slice) override {
    launch(queue_, cross_entropy_gradient<T>, Grid::of(packs_), shape_, {io.inputs[0], packs_},
           {slice.targets, samples_}, {io.saved, samples_}, {io.output_gradient, samples_},
           {io.input_gradients[0], packs_});
  }

 private:
  Queue queue_;
  Index samples_;
  Index packs_;
  Logits shape_;
};

__device__ inline float wanted_output(const Target& target, In<float> rows, int width, int c) {
  if (target.total() == 0) return 0;
  return target.blend(rows[Index{target.label} * width + c],
                      rows[Index{target.other_label} * width + c]) /
         target.total();
}

// Each sample has a warp.
template <class T>
__global__ void elementwise_loss(Logits shape, bool is_squared, In<Pack<T>> logits,
                                 In<Target> targets, In<float> rows, Out<float> losses) {
  const unsigned n = thread_index() / kWarpThreads;
  if (n >= losses.size) return;
  const Target target = targets[n];
  float sum = 0;
  for (int pack = threadIdx.x % kWarpThreads; pack < shape.row_packs; pack += kWarpThreads) {
    const Lanes x = load(logits[n * shape.row_packs + pack]);
    FOR_EACH_LANE {
      const int c = pack * kLanes + lane;
      if (c >= shape.classes) continue;
      const float wanted = wanted_output(target, rows, shape.classes, c);
      sum += is_squared ? (x[lane] - wanted) * (x[lane] - wanted)
                        : rectified(x[lane]) - x[lane] * wanted + log1pf(expf(-fabsf(x[lane])));
    }
  }
  sum = sum_across(kWarpThreads, sum);
  if (threadIdx.x % kWarpThreads == 0)
    losses[n] = target.total() * sum / static_cast<float>(shape.classes);
}

template <class T>
__global__ void elementwise_loss_gradient(Logits shape, bool is_squared, In<Pack<T>> logits,
                                          In<Target> targets, In<float> rows, In<float> weights,
                                          Out<Pack<T>> gradient) {
  const unsigned i = thread_index();
  if (i >= gradient.size) return;
  const unsigned n = i / shape.row_packs;
  const Target target = targets[n];
  const float weight = target.total() * weights[n] / static_cast<float>(shape.classes);
  Lanes x = load(logits[i]);
  FOR_EACH_LANE {
    const int c = static_cast<int>(i % shape.row_packs) * kLanes + lane;
    const float wanted = c < shape.classes ? wanted_output(target, rows, shape.classes, c) : 0;
    const float slope = is_squared ? 2 * (x[lane] - wanted) : 1 / (1 + expf(-x[lane])) - wanted;
    x[lane] = c < shape.classes ? weight * slope : 0;
  }
  store(x, gradient[i]);
}

template <class T>
class ElementwiseLossKernel final : public Kernel {
 public:
  ElementwiseLossKernel(const ElementwiseLoss& op, const KernelSpec& spec, Queue queue)
      : is_squared_(op.kind == ElementwiseLoss::Kind::squared_error),
        queue_(queue),
        samples_(spec.output.n),
        packs_(Nhwc{spec.inputs[0]}.packs()),
        shape_{static_cast<int>(spec.inputs[0].c), static_cast<int>(packs_ / samples_)} {}

  Needs needs() const override { return {.backward_reads_inputs = kFirstInput}; }
  void forward(const Operands& io, const SliceContext& slice) override {
    launch(queue_, elementwise_loss<T>, Grid::of(samples_ * kWarpThreads), shape_, is_squared_,
           {io.inputs[0], packs_}, {slice.targets, samples_},
           {slice.target_rows, slice.target_values}, {io.output, samples_});
  }
  void backward(const Operands& io, const SliceContext& slice) override {
    launch(queue_, elementwise_loss_gradient<T>, Grid::of(packs_), shape_, is_squared_,
           {io.inputs[0], packs_}, {slice.targets, samples_},
           {slice.target_rows, slice.target_values}, {io.output_gradient, samples_},
           {io.input_gradients[0], packs_});
  }

 private:
  bool is_squared_;
  Queue queue_;
  Index samples_;
  Index packs_;
  Logits shape_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const ElementwiseLoss& op, const KernelSpec& spec,
                                    Queue queue) {
  return make_typed<ElementwiseLossKernel>(op, spec, queue);
}

std::unique_ptr<Kernel> make_kernel(const SoftmaxCrossEntropy& op, const KernelSpec& spec,
                                    Queue queue) {
  return make_typed<LossKernel>(op, spec, queue);
}

}  // namespace trainerd::inline kernels::cuda
