// These kernels finish a convolution or a dense layer: they add its bias and apply its activation.

#include "kernels/cuda/own/column_sums.cuh"
#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/tangents.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

template <class T>
__global__ void add_bias(Columns columns, In<float> bias, bool relu, InOut<Pack<T>> output) {
  const Lanes offset = load_channels(bias, Columns::own());
  const auto fetch = [&](unsigned i) { return output[i]; };
  columns.for_each_own(fetch, [&](unsigned i, const Pack<T>& pack) {
    Lanes y = load(pack);
    FOR_EACH_LANE y[lane] = relu ? rectified(y[lane] + offset[lane]) : y[lane] + offset[lane];
    store(y, output[i]);
  });
}

struct BiasGradient {
  using HoldsViews = void;

  Out<float> values;

  __device__ void operator()(unsigned channel, const float (&totals)[1]) const {
    if (channel < values.size) values[channel] = totals[0];
  }
};

// Without a ReLU there is no output to read, and no masked gradient to write.
template <class T>
__global__ void mask_and_sum(Columns columns, ColumnSums<1, BiasGradient> result,
                             In<Pack<T>> output, In<Pack<T>> gradient,
                             Out<Pack<T>> masked_gradient) {
  Lanes sums[1]{};
  struct Row {
    Pack<T> gradient, output;
  };
  const auto fetch = [&](unsigned i) { return Row{gradient[i], output.at_or(i)}; };
  columns.for_each_own(fetch, [&](unsigned i, const Row& row) {
    Lanes g = load(row.gradient);
    if (output) {
      const Lanes y = load(row.output);
      FOR_EACH_LANE g[lane] = y[lane] <= 0 ? 0 : g[lane];
      store(g, masked_gradient[i]);
    }
    FOR_EACH_LANE sums[0][lane] += g[lane];
  });
  result.write(columns, sums);
}

// An activation's arithmetic is long, so these two fetch fewer rows at once.
template <class T>
__global__ void add_bias_and_activate(Columns columns, Activation op, In<float> bias,
                                      In<Pack<T>> product, Out<Pack<T>> output) {
  const Lanes offset = load_channels(bias, Columns::own());
  const auto fetch = [&](unsigned i) { return product[i]; };
  columns.for_each_own<2>(fetch, [&](unsigned i, const Pack<T>& pack) {
    Lanes y = load(pack);
    FOR_EACH_LANE y[lane] = tangent_of(op, y[lane] + offset[lane]).value;
    store(y, output[i]);
  });
}

template <class T>
__global__ void differentiate_and_sum(Columns columns, ColumnSums<1, BiasGradient> result,
                                      Activation op, In<float> bias, In<Pack<T>> product,
                                      InOut<Pack<T>> gradient) {
  Lanes sums[1]{};
  const Lanes offset = load_channels(bias, Columns::own());
  struct Row {
    Pack<T> gradient, product;
  };
  const auto fetch = [&](unsigned i) { return Row{gradient[i], product[i]}; };
  columns.for_each_own<2>(fetch, [&](unsigned i, const Row& row) {
    Lanes g = load(row.gradient);
    const Lanes x = load(row.product);
    FOR_EACH_LANE {
      g[lane] *= tangent_of(op, x[lane] + offset[lane]).slope;
      sums[0][lane] += g[lane];
    }
    store(g, gradient[i]);
  });
  result.write(columns, sums);
}

}  // namespace

Index Epilogue::backward_workspace_bytes() const {
  return Columns(tensor).partial_floats(1) * kFloatBytes;
}

void Epilogue::forward(Queue queue, const float* bias, void* output) const {
  if (bias == nullptr && !relu) return;
  const Columns columns(tensor);
  with_type(queue.precision, [&](auto type) {
    launch(queue, add_bias<decltype(type)>, columns.grid(), columns, {bias, tensor.shape.c}, relu,
           {output, tensor.packs()});
  });
}

void Epilogue::backward(Queue queue, const void* output, void* gradient, float* bias_gradient,
                        void* workspace) const {
  if (bias_gradient == nullptr && !relu) return;
  with_type(queue.precision, [&](auto type) {
    launch_sums(queue, mask_and_sum<decltype(type)>, Columns(tensor), workspace,
                {{bias_gradient, tensor.shape.c}}, {relu ? output : nullptr, tensor.packs()},
                {gradient, tensor.packs()}, {relu ? gradient : nullptr, tensor.packs()});
  });
}

void ActivatedEpilogue::forward(Queue queue, const Operands& io) const {
  const Columns columns(tensor);
  with_type(queue.precision, [&](auto type) {
    launch(queue, add_bias_and_activate<decltype(type)>, columns.grid(), columns, op,
           {io.bias(), tensor.shape.c}, {io.saved, tensor.packs()}, {io.output, tensor.packs()});
  });
}

void ActivatedEpilogue::backward(Queue queue, const Operands& io) const {
  with_type(queue.precision, [&](auto type) {
    launch_sums(queue, differentiate_and_sum<decltype(type)>, Columns(tensor), io.workspace,
                {{io.bias_gradient(), tensor.shape.c}}, op, {io.bias(), tensor.shape.c},
                {io.saved, tensor.packs()}, {io.output_gradient, tensor.packs()});
  });
}

}  // namespace trainerd::inline kernels::cuda
