#include "kernels/cuda/own/columns.cuh"
#include "kernels/cuda/own/kernels.h"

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

// Without a ReLU there is no output to read, and no masked gradient to write.
template <class T>
__global__ void mask_and_sum(Columns columns, In<Pack<T>> output, In<Pack<T>> gradient,
                             Out<Pack<T>> masked_gradient, Out<float> partials) {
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
  columns.write_partials(sums, partials);
}

__global__ void total_bias_gradient(In<float> partials, Out<float> bias_gradient) {
  float totals[1];
  if (add_partials(partials, totals) && thread_index() < bias_gradient.size) {
    bias_gradient[thread_index()] = totals[0];
  }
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
  const Columns columns(tensor);
  const Index partials = columns.partial_floats(1);
  with_type(queue.precision, [&](auto type) {
    launch(queue, mask_and_sum<decltype(type)>, columns.summing_grid(1), columns,
           {relu ? output : nullptr, tensor.packs()}, {gradient, tensor.packs()},
           {relu ? gradient : nullptr, tensor.packs()}, {workspace, partials});
  });
  if (bias_gradient == nullptr) return;
  launch(queue, total_bias_gradient, columns.totalling_grid(1), {workspace, partials},
         {bias_gradient, tensor.shape.c});
}

}  // namespace trainerd::inline kernels::cuda
