// This one kernel reshapes, transposes and slices. A thread moves a whole pack if the channels stay
// as they are, and a single value if not.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/launch.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

// This is a StridedView between two tensors in the GPU's layout. It counts packs or single values,
// and in 32 bits, because a GPU divides 64-bit integers slowly.
struct Route {
  struct Side {
    unsigned pixels, channels;
    unsigned row;  // This includes the padding.
  };

  Side input, output;
  unsigned offset;
  int rank;
  unsigned sizes[StridedView::kMaxAxes]{};
  unsigned strides[StridedView::kMaxAxes]{};

  Route(const StridedView& view, Shape from, Shape to, bool in_packs)
      : input(side_of(from, in_packs)),
        output(side_of(to, in_packs)),
        offset(view.offset),
        rank(view.rank) {
    for (int axis = 0; axis < rank; ++axis) {
      sizes[axis] = view.axes[axis].size;
      strides[axis] = view.axes[axis].stride;
    }
  }

  static Side side_of(Shape shape, bool in_packs) {
    const auto packs = static_cast<unsigned>(Nhwc{shape}.row_packs());
    const auto pixels = static_cast<unsigned>(shape.pixels());
    if (in_packs) return {pixels, packs, packs};
    return {pixels, static_cast<unsigned>(shape.c), packs * kLanes};
  }

  __device__ bool is_padding(unsigned i) const { return i % output.row >= output.channels; }
  __device__ unsigned source_of(unsigned i) const {
    const unsigned row = i / output.row;
    unsigned index = i % output.row * output.pixels + row % output.pixels;
    unsigned source = offset;
    UNROLLED for (int axis = StridedView::kMaxAxes - 1; axis >= 0; --axis) {
      if (axis >= rank) continue;
      source += index % sizes[axis] * strides[axis];
      index /= sizes[axis];
    }
    const unsigned source_row = row / output.pixels * input.pixels + source % input.pixels;
    return source_row * input.row + source / input.pixels;
  }
};

template <class Unit>
__global__ void gather_units(Route route, In<Unit> input, Out<Unit> output) {
  const unsigned i = thread_index();
  if (i >= output.size) return;
  output[i] = route.is_padding(i) ? Unit{} : input[route.source_of(i)];
}

template <class Unit>
__global__ void scatter_units(Route route, In<Unit> gradient, Out<Unit> input_gradient) {
  const unsigned i = thread_index();
  if (i < gradient.size && !route.is_padding(i)) input_gradient[route.source_of(i)] = gradient[i];
}

// The channels stay if the view's first axis is the input's first axis, whole, and holds them.
bool keeps_channels(const StridedView& view, Shape input, Shape output) {
  const StridedView::Axis first = view.axes[0];
  return input.c == output.c && first.size % input.c == 0 &&
         first.size * first.stride == input.sample_size();
}

template <class Unit>
class RearrangeKernel final : public Kernel {
 public:
  RearrangeKernel(const Route& route, const KernelSpec& spec, Queue queue)
      : queue_(queue),
        route_(route),
        input_{spec.inputs[0]},
        inputs_(input_.rows() * route.input.row),
        outputs_(Nhwc{spec.output}.rows() * route.output.row),
        fills_input_(spec.output.size() == input_.shape.size() &&
                     route.input.channels == route.input.row) {}

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    launch(queue_, gather_units<Unit>, Grid::of(outputs_), route_, {io.inputs[0], inputs_},
           {io.output, outputs_});
  }
  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    if (!fills_input_) clear_tensor(queue_, input_, io.input_gradients[0]);
    launch(queue_, scatter_units<Unit>, Grid::of(outputs_), route_, {io.output_gradient, outputs_},
           {io.input_gradients[0], inputs_});
  }

 private:
  Queue queue_;
  Route route_;
  Nhwc input_;
  Index inputs_;
  Index outputs_;
  bool fills_input_;
};

template <class T>
using RearrangePacksKernel = RearrangeKernel<Pack<T>>;

}  // namespace

std::unique_ptr<Kernel> make_kernel(const StridedView& view, const KernelSpec& spec, Queue queue) {
  const bool in_packs = keeps_channels(view, spec.inputs[0], spec.output);
  const Route route(view, spec.inputs[0], spec.output, in_packs);
  return in_packs ? make_typed<RearrangePacksKernel>(route, spec, queue)
                  : make_typed<RearrangeKernel>(route, spec, queue);
}

}  // namespace trainerd::inline kernels::cuda
