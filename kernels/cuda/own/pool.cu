// Each thread gathers one pack of its result, in both directions, so nothing needs an atomic.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/launch.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

struct Span {
  int begin, end;
};

// This is a WindowAxis together with the lengths of its input and output.
struct Axis {
  int size, stride, padding, inputs, outputs;

  Axis(const WindowAxis& axis, Index input_length, Index output_length)
      : size(axis.size),
        stride(axis.stride),
        padding(axis.pad_before),
        inputs(input_length),
        outputs(output_length) {}

  __device__ int start(int output) const { return output * stride - padding; }
  __device__ Span inputs_of(int output) const {
    return {std::max(start(output), 0), std::min(start(output) + size, inputs)};
  }
  __device__ int count_of(int output) const {
    return inputs_of(output).end - inputs_of(output).begin;
  }
  __device__ Span outputs_of(int input) const {
    const int reach = input + padding;
    return {reach < size ? 0 : (reach - size) / stride + 1, std::min(reach / stride + 1, outputs)};
  }
};

struct Geometry {
  Extent input, output;
  Axis rows, columns;

  __device__ unsigned cell(Extent::Place out, Extent::Place in) const {
    return (in.y - rows.start(out.y)) * columns.size + in.x - columns.start(out.x);
  }
  __device__ float share(Extent::Place out) const {
    return 1 / static_cast<float>(rows.count_of(out.y) * columns.count_of(out.x));
  }
};

// Each lane has a byte, which holds the maximum's position in its window.
using Argmax = unsigned long long;

template <class Visit>
__device__ void for_each_place(Extent::Place at, Span rows, Span columns, const Visit& visit) {
  for (at.y = rows.begin; at.y < rows.end; ++at.y) {
    for (at.x = columns.begin; at.x < columns.end; ++at.x) visit(at);
  }
}

template <class T, bool IsMax>
__global__ void pool(Geometry geometry, In<Pack<T>> input, Out<Pack<T>> output,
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
  for_each_place(out, geometry.rows.inputs_of(out.y), geometry.columns.inputs_of(out.x), take);
  Argmax all = 0;
  FOR_EACH_LANE {
    if (!IsMax) result[lane] *= geometry.share(out);
    all |= Argmax{cells[lane]} << 8 * lane;
  }
  store(result, output[i]);
  if (argmax) argmax[i] = all;
}

template <class T, bool IsMax>
__global__ void pool_backward(Geometry geometry, In<Pack<T>> gradient, In<Argmax> argmax,
                              Out<Pack<T>> input_gradient) {
  const unsigned i = thread_index();
  if (i >= input_gradient.size) return;
  const Extent::Place in = geometry.input.place_of(i);
  Lanes result{};
  for_each_place(in, geometry.rows.outputs_of(in.y), geometry.columns.outputs_of(in.x),
                 [&](Extent::Place out) {
                   const unsigned index = geometry.output.index_of(out);
                   const Lanes g = load(gradient[index]);
                   const Argmax all = IsMax ? argmax[index] : 0;
                   FOR_EACH_LANE {
                     if (!IsMax) {
                       result[lane] = fmaf(g[lane], geometry.share(out), result[lane]);
                     } else if ((all >> 8 * lane & 0xFF) == geometry.cell(out, in)) {
                       result[lane] += g[lane];
                     }
                   }
                 });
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
        geometry_{Extent({spec.inputs[0]}),
                  Extent({spec.output}),
                  {op.window.rows, spec.inputs[0].h, spec.output.h},
                  {op.window.columns, spec.inputs[0].w, spec.output.w}} {}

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
  Geometry geometry_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Pool& op, const KernelSpec& spec, Queue queue) {
  return make_typed<PoolKernel>(op, spec, queue);
}

}  // namespace trainerd::inline kernels::cuda
