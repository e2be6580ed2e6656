// ReLU, add, multiply and dropout each use a thread for each pack.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/launch.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

template <class T>
__global__ void clamp(In<Pack<T>> values, float ceiling, Out<Pack<T>> output) {
  const unsigned i = thread_index();
  if (i >= output.size) return;
  Lanes x = load(values[i]);
  FOR_EACH_LANE x[lane] = x[lane] > ceiling ? ceiling : rectified(x[lane]);
  store(x, output[i]);
}

// The values pass where the gate is between zero and the ceiling.
template <class T>
__global__ void clamp_backward(In<Pack<T>> values, In<Pack<T>> gate, float ceiling,
                               Out<Pack<T>> output) {
  const unsigned i = thread_index();
  if (i >= output.size) return;
  Lanes x = load(values[i]);
  const Lanes by = load(gate[i]);
  FOR_EACH_LANE x[lane] = by[lane] <= 0 || by[lane] >= ceiling ? 0 : x[lane];
  store(x, output[i]);
}

template <class T>
__global__ void add(In<Pack<T>> first, In<Pack<T>> second, Out<Pack<T>> sum) {
  const unsigned i = thread_index();
  if (i >= sum.size) return;
  Lanes x = load(first[i]);
  const Lanes y = load(second[i]);
  FOR_EACH_LANE x[lane] += y[lane];
  store(x, sum[i]);
}

template <class T>
__global__ void duplicate(In<Pack<T>> values, Out<Pack<T>> first, Out<Pack<T>> second) {
  const unsigned i = thread_index();
  if (i >= values.size) return;
  const Pack<T> pack = values[i];
  first[i] = pack;
  second[i] = pack;
}

template <class T>
__global__ void multiply(In<Pack<T>> first, In<Pack<T>> second, Out<Pack<T>> product) {
  const unsigned i = thread_index();
  if (i >= product.size) return;
  Lanes x = load(first[i]);
  const Lanes y = load(second[i]);
  FOR_EACH_LANE x[lane] *= y[lane];
  store(x, product[i]);
}

struct DropoutLayer {
  Dropout op;
  bool training;
  Index layer;
  int channels;
  Extent extent;
};

template <class T>
__global__ void drop(DropoutLayer dropout, SliceContext slice, In<Pack<T>> values,
                     Out<Pack<T>> output) {
  const unsigned i = thread_index();
  if (i >= output.size) return;
  const Extent::Place at = dropout.extent.place_of(i);
  const auto mask = DropoutMask::of(dropout.op, dropout.training, dropout.layer, slice, at.n);
  const unsigned first = (at.y * dropout.extent.width + at.x) * dropout.channels + at.pack * kLanes;
  Lanes x = load(values[i]);
  FOR_EACH_LANE x[lane] = mask.bits.at(first + lane) >= mask.threshold ? x[lane] * mask.scale : 0;
  store(x, output[i]);
}

template <class T>
class ReluKernel final : public Kernel {
 public:
  ReluKernel(const Relu& op, const KernelSpec& spec, Queue queue)
      : queue_(queue),
        packs_(Nhwc{spec.output}.packs()),
        ceiling_(static_cast<float>(static_cast<T>(op.ceiling))) {}

  Needs needs() const override { return {.backward_reads_output = true}; }
  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    launch(queue_, clamp<T>, Grid::of(packs_), {io.inputs[0], packs_}, ceiling_,
           {io.output, packs_});
  }
  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    launch(queue_, clamp_backward<T>, Grid::of(packs_), {io.output_gradient, packs_},
           {io.output, packs_}, ceiling_, {io.input_gradients[0], packs_});
  }

 private:
  Queue queue_;
  Index packs_;
  float ceiling_;  // It is rounded to the output's precision.
};

template <class T>
class AddKernel final : public Kernel {
 public:
  AddKernel(const Add& /*op*/, const KernelSpec& spec, Queue queue)
      : queue_(queue), packs_(Nhwc{spec.output}.packs()) {}

  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    add_tensors(queue_, packs_, io.inputs[0], io.inputs[1], io.output);
  }
  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    launch(queue_, duplicate<T>, Grid::of(packs_), {io.output_gradient, packs_},
           {io.input_gradients[0], packs_}, {io.input_gradients[1], packs_});
  }

 private:
  Queue queue_;
  Index packs_;
};

template <class T>
class MultiplyKernel final : public Kernel {
 public:
  MultiplyKernel(const Multiply& /*op*/, const KernelSpec& spec, Queue queue)
      : queue_(queue), packs_(Nhwc{spec.output}.packs()) {}

  Needs needs() const override { return {.backward_reads_inputs = kAllInputs}; }
  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    apply(io.inputs[0], io.inputs[1], io.output);
  }
  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    apply(io.output_gradient, io.inputs[1], io.input_gradients[0]);
    apply(io.output_gradient, io.inputs[0], io.input_gradients[1]);
  }

 private:
  void apply(const float* first, const float* second, float* product) const {
    launch(queue_, multiply<T>, Grid::of(packs_), {first, packs_}, {second, packs_},
           {product, packs_});
  }

  Queue queue_;
  Index packs_;
};

template <class T>
class DropoutKernel final : public Kernel {
 public:
  DropoutKernel(const Dropout& op, const KernelSpec& spec, Queue queue)
      : queue_(queue),
        packs_(Nhwc{spec.output}.packs()),
        layer_{op, spec.training, spec.layer, static_cast<int>(spec.output.c),
               Extent({spec.output})} {}

  void forward(const Operands& io, const SliceContext& slice) override {
    apply(slice, io.inputs[0], io.output);
  }
  void backward(const Operands& io, const SliceContext& slice) override {
    apply(slice, io.output_gradient, io.input_gradients[0]);
  }

 private:
  void apply(const SliceContext& slice, const float* from, float* to) const {
    launch(queue_, drop<T>, Grid::of(packs_), layer_, slice, {from, packs_}, {to, packs_});
  }

  Queue queue_;
  Index packs_;
  DropoutLayer layer_;
};

}  // namespace

void add_tensors(Queue queue, Index packs, const void* first, const void* second, void* sum) {
  with_type(queue.precision, [&](auto type) {
    launch(queue, add<decltype(type)>, Grid::of(packs), {first, packs}, {second, packs},
           {sum, packs});
  });
}

std::unique_ptr<Kernel> make_kernel(const Relu& op, const KernelSpec& spec, Queue queue) {
  return make_typed<ReluKernel>(op, spec, queue);
}
std::unique_ptr<Kernel> make_kernel(const Add& op, const KernelSpec& spec, Queue queue) {
  if (spec.inputs[1] != spec.output) return make_broadcast(op, spec, queue);
  return make_typed<AddKernel>(op, spec, queue);
}
std::unique_ptr<Kernel> make_kernel(const Multiply& op, const KernelSpec& spec, Queue queue) {
  if (spec.inputs[1] != spec.output) return make_broadcast(op, spec, queue);
  return make_typed<MultiplyKernel>(op, spec, queue);
}
std::unique_ptr<Kernel> make_kernel(const Dropout& op, const KernelSpec& spec, Queue queue) {
  return make_typed<DropoutKernel>(op, spec, queue);
}

}  // namespace trainerd::inline kernels::cuda
