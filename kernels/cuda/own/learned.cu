// This gives each sample a copy of a parameter, and sums the copies' gradients in order.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/launch.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

// This calls visit(lane, canonical index) for each lane of a sample's pack that is not padding.
template <class Visit>
__device__ void for_each_learned(const Learned& op, unsigned pack, const Visit& visit) {
  const auto row_packs = static_cast<unsigned>(Nhwc{op.shape}.row_packs());
  FOR_EACH_LANE {
    const Index channel = pack % row_packs * kLanes + lane;
    if (channel < op.shape.c) visit(lane, op.offset_of(channel, pack / row_packs));
  }
}

template <class T>
__global__ void copy_to_samples(Learned op, unsigned sample_packs, In<float> parameter,
                                Out<Pack<T>> output) {
  if (thread_index() >= output.size) return;
  Lanes values{};
  for_each_learned(op, thread_index() % sample_packs,
                   [&](int lane, Index i) { values[lane] = parameter[i]; });
  store(values, output[thread_index()]);
}

template <class T>
__global__ void sum_over_samples(Learned op, unsigned sample_packs, In<Pack<T>> gradient,
                                 Out<float> parameter_gradient) {
  if (thread_index() >= sample_packs) return;
  Lanes sums{};
  UNROLLED_BY_4
  for (unsigned i = thread_index(); i < gradient.size; i += sample_packs) {
    const Lanes g = load(gradient[i]);
    FOR_EACH_LANE sums[lane] += g[lane];
  }
  for_each_learned(op, thread_index(),
                   [&](int lane, Index i) { parameter_gradient[i] = sums[lane]; });
}

template <class T>
class LearnedKernel final : public Kernel {
 public:
  LearnedKernel(const Learned& op, const KernelSpec& spec, Queue queue)
      : op_(op),
        queue_(queue),
        packs_(Nhwc{spec.output}.packs()),
        sample_packs_(packs_ / spec.output.n) {}

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    launch(queue_, copy_to_samples<T>, Grid::of(packs_), op_, sample_packs_,
           {io.weight(), op_.shape.sample_size()}, {io.output, packs_});
  }
  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    launch(queue_, sum_over_samples<T>, Grid::of(sample_packs_), op_, sample_packs_,
           {io.output_gradient, packs_}, {io.weight_gradient(), op_.shape.sample_size()});
  }

 private:
  Learned op_;
  Queue queue_;
  Index packs_;
  unsigned sample_packs_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Learned& op, const KernelSpec& spec, Queue queue) {
  return make_typed<LearnedKernel>(op, spec, queue);
}

}  // namespace trainerd::inline kernels::cuda
