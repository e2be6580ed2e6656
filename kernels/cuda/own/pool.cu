// Each thread gathers one pack of its result, in both directions, so nothing needs an atomic.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/pooling.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

template <class T, bool IsMax>
__global__ void pool(PoolGeometry geometry, In<Pack<T>> input, Out<Pack<T>> output,
                     Out<Argmax> argmax) {
  const unsigned i = thread_index();
  if (i >= output.size) return;
  const Extent::Place out = geometry.output.place_of(i);
  Lanes result{};
  unsigned cells[kLanes]{};
  bool is_first = true;
  const auto take = [&](Extent::Place in) {
    const Lanes x = load(input[geometry.input.index_of(in)]);
    FOR_EACH_LANE {
      if (!IsMax) {
        result[lane] += x[lane];
      } else if (is_first || x[lane] > result[lane] || std::isnan(x[lane])) {
        result[lane] = x[lane];
        cells[lane] = geometry.cell(out, in);
      }
    }
    is_first = false;
  };
  geometry.for_each_input(out, take);
  Argmax all = 0;
  FOR_EACH_LANE {
    if (!IsMax) result[lane] *= geometry.share(out);
    all |= Argmax{cells[lane]} << 8 * lane;
  }
  store(result, output[i]);
  if (argmax) argmax[i] = all;
}

template <class T, bool IsMax>
__global__ void pool_backward(PoolGeometry geometry, In<Pack<T>> gradient, In<Argmax> argmax,
                              Out<Pack<T>> input_gradient) {
  const unsigned i = thread_index();
  if (i >= input_gradient.size) return;
  const Extent::Place in = geometry.input.place_of(i);
  Lanes result{};
  if constexpr (IsMax) {
    result = gather_from_maxima(geometry, in, gradient, argmax);
  } else {
    geometry.for_each_output(in, [&](Extent::Place out) {
      const Lanes g = load(gradient[geometry.output.index_of(out)]);
      FOR_EACH_LANE result[lane] = fmaf(g[lane], geometry.share(out), result[lane]);
    });
  }
  store(result, input_gradient[i]);
}

template <class T>
class PoolKernel final : public Kernel {
 public:
  PoolKernel(const Pool& op, const KernelSpec& spec, Queue queue)
      : queue_(queue),
        is_max_(op.kind == Pool::Kind::max),
        inputs_(Nhwc{spec.inputs[0]}.packs()),
        outputs_(Nhwc{spec.output}.packs()),
        argmax_(is_max_ && spec.training ? outputs_ : 0),
        geometry_(PoolGeometry::of(op.window, spec.inputs[0], spec.output)) {}

  Needs needs() const override { return {.saved_bytes = argmax_ * Index{sizeof(Argmax)}}; }

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    launch(queue_, is_max_ ? pool<T, true> : pool<T, false>, Grid::of(outputs_), geometry_,
           {io.inputs[0], inputs_}, {io.output, outputs_}, {io.saved, argmax_});
  }
  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    launch(queue_, is_max_ ? pool_backward<T, true> : pool_backward<T, false>, Grid::of(inputs_),
           geometry_, {io.output_gradient, outputs_}, {io.saved, argmax_},
           {io.input_gradients[0], inputs_});
  }

 private:
  Queue queue_;
  bool is_max_;
  Index inputs_;
  Index outputs_;
  Index argmax_;
  PoolGeometry geometry_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Pool& op, const KernelSpec& spec, Queue queue) {
  return make_typed<PoolKernel>(op, spec, queue);
}

}  // namespace trainerd::inline kernels::cuda
