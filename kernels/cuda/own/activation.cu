// These are the gated activations and Scale. A thread takes a pack. Some of these functions are not
// zero at zero, so the forward pass has to clear the padding.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/launch.cuh"
#include "kernels/cuda/own/tangents.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

template <class T, class AnOp>
__global__ void activate(AnOp op, unsigned channels, In<Pack<T>> input, Out<Pack<T>> output) {
  const unsigned i = thread_index();
  if (i >= output.size) return;
  const unsigned first = i % ((channels + kLanes - 1) / kLanes) * kLanes;
  Lanes x = load(input[i]);
  FOR_EACH_LANE x[lane] = first + lane < channels ? tangent_of(op, x[lane]).value : 0;
  store(x, output[i]);
}

// The input is empty if the slope does not depend on it.
template <class T, class AnOp>
__global__ void activate_backward(AnOp op, In<Pack<T>> input, In<Pack<T>> gradient,
                                  Out<Pack<T>> input_gradient) {
  const unsigned i = thread_index();
  if (i >= gradient.size) return;
  const Lanes x = load(input.at_or(i));
  Lanes g = load(gradient[i]);
  FOR_EACH_LANE g[lane] *= tangent_of(op, x[lane]).slope;
  store(g, input_gradient[i]);
}

template <class T, class AnOp>
class FunctionKernel final : public Kernel {
 public:
  FunctionKernel(const AnOp& op, const KernelSpec& spec, Queue queue)
      : op_(op), queue_(queue), channels_(spec.output.c), packs_(Nhwc{spec.output}.packs()) {}

  Needs needs() const override {
    return {.backward_reads_inputs = kIsLinear ? kNoInput : kFirstInput};
  }
  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    launch(queue_, activate<T, AnOp>, Grid::of(packs_), op_, channels_, {io.inputs[0], packs_},
           {io.output, packs_});
  }
  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    launch(queue_, activate_backward<T, AnOp>, Grid::of(packs_), op_,
           {kIsLinear ? nullptr : io.inputs[0], packs_}, {io.output_gradient, packs_},
           {io.input_gradients[0], packs_});
  }

 private:
  static constexpr bool kIsLinear = std::is_same_v<AnOp, Scale>;

  AnOp op_;
  Queue queue_;
  unsigned channels_;
  Index packs_;
};

template <class T>
using ActivationKernel = FunctionKernel<T, Activation>;
template <class T>
using ScaleKernel = FunctionKernel<T, Scale>;

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Activation& op, const KernelSpec& spec, Queue queue) {
  return make_typed<ActivationKernel>(op, spec, queue);
}
std::unique_ptr<Kernel> make_kernel(const Scale& op, const KernelSpec& spec, Queue queue) {
  return make_typed<ScaleKernel>(op, spec, queue);
}

}  // namespace trainerd::inline kernels::cuda
