// ReLU, add and dropout: a thread for each pack.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/launch.cuh"

namespace trainerd::cuda {
namespace {

template <class T>
__global__ void clamp(In<Pack<T>> values, float ceiling, Out<Pack<T>> output) {
  const unsigned i = thread_index();
  if (i >= output.size) return;
  Lanes x = load(values[i]);
  FOR_EACH_LANE x[lane] = x[lane] > ceiling ? ceiling : rectified(x[lane]);
  store(x, output[i]);
}

// The values, where the gate is between zero and the ceiling.
template <class T>
__global__ void pass_between(In<Pack<T>> values, In<Pack<T>> gate, float ceiling,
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
  void forward(const Operands& at, const SliceContext& /*slice*/) override {
    launch(queue_, clamp<T>, Grid::of(packs_), {at.inputs[0], packs_}, ceiling_,
           {at.output, packs_});
  }
  void backward(const Operands& at, const SliceContext& /*slice*/) override {
    launch(queue_, pass_between<T>, Grid::of(packs_), {at.output_gradient, packs_},
           {at.output, packs_}, ceiling_, {at.input_gradients[0], packs_});
  }

 private:
  Queue queue_;
  Index packs_;
  float ceiling_;  // As the output holds it.
};

template <class T>
class AddKernel final : public Kernel {
 public:
  AddKernel(const Add& /*op*/, const KernelSpec& spec, Queue queue)
      : queue_(queue), packs_(Nhwc{spec.output}.packs()) {}

  Needs needs() const override { return {}; }
  void forward(const Operands& at, const SliceContext& /*slice*/) override {
    add_tensors(queue_, packs_, at.inputs[0], at.inputs[1], at.output);
  }
  void backward(const Operands& at, const SliceContext& /*slice*/) override {
    launch(queue_, duplicate<T>, Grid::of(packs_), {at.output_gradient, packs_},
           {at.input_gradients[0], packs_}, {at.input_gradients[1], packs_});
  }

 private:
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

  Needs needs() const override { return {}; }
  void forward(const Operands& at, const SliceContext& slice) override {
    apply(slice, at.inputs[0], at.output);
  }
  void backward(const Operands& at, const SliceContext& slice) override {
    apply(slice, at.output_gradient, at.input_gradients[0]);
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
  return make_typed<AddKernel>(op, spec, queue);
}
std::unique_ptr<Kernel> make_kernel(const Dropout& op, const KernelSpec& spec, Queue queue) {
  return make_typed<DropoutKernel>(op, spec, queue);
}

}  // namespace trainerd::cuda
