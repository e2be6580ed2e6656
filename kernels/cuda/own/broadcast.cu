// These kernels spread a vector over each sample's pixels, or sum the pixels into a vector. They
// serve Mean, drop path, and an add or a multiply whose second input is a vector. Each sample has
// columns of its own, so a thread's column is also its pack of the vector.

#include "kernels/cuda/own/columns.cuh"
#include "kernels/cuda/own/kernels.h"

namespace trainerd::inline kernels::cuda {
namespace {

// This computes values * gain + offset. The values may be empty, and then count as zeros.
template <class T>
__device__ void map_column(const Columns& columns, In<Pack<T>> values, const Lanes& gain,
                           const Lanes& offset, Out<Pack<T>> output) {
  const auto fetch = [&](unsigned i) { return values.at_or(i); };
  columns.for_each_own(fetch, [&](unsigned i, const Pack<T>& pack) {
    Lanes y = load(pack);
    FOR_EACH_LANE y[lane] = fmaf(y[lane], gain[lane], offset[lane]);
    store(y, output[i]);
  });
}

// An empty vector of gains or offsets has no effect.
template <class T>
__global__ void spread_over_pixels(Columns columns, In<Pack<T>> values, In<Pack<T>> gains,
                                   In<Pack<T>> offsets, float offset_factor, Out<Pack<T>> output) {
  if (!columns.has_own()) return;
  Lanes offset = load(offsets.at_or(Columns::own()));
  FOR_EACH_LANE offset[lane] *= offset_factor;
  map_column(columns, values, gains ? load(gains[Columns::own()]) : Lanes::all(1), offset, output);
}

struct DropPathLayer {
  DropPath op;
  bool training;
  Index layer;
};

template <class T>
__global__ void drop_samples(Columns columns, DropPathLayer drop_path, SliceContext slice,
                             In<Pack<T>> values, Out<Pack<T>> output) {
  const float factor = drop_path_factor(drop_path.op, drop_path.training, drop_path.layer, slice,
                                        Columns::own() / columns.row_packs);
  map_column(columns, values, Lanes::all(factor), Lanes{}, output);
}

// This sums values * weights, and on the way writes values * gains to `scaled`. Empty weights and
// gains count as ones.
template <class T>
__global__ void sum_over_pixels(Columns columns, In<Pack<T>> values, In<Pack<T>> weights,
                                In<Pack<T>> gains, Out<Pack<T>> scaled, Out<float> partials) {
  Lanes sums[1]{};
  const Lanes gain = gains && columns.has_own() ? load(gains[Columns::own()]) : Lanes::all(1);
  struct Row {
    Pack<T> value, weight;
  };
  const auto fetch = [&](unsigned i) { return Row{values[i], weights.at_or(i)}; };
  columns.for_each_own(fetch, [&](unsigned i, const Row& row) {
    Lanes x = load(row.value);
    const Lanes weight = weights ? load(row.weight) : Lanes::all(1);
    FOR_EACH_LANE {
      sums[0][lane] = fmaf(x[lane], weight[lane], sums[0][lane]);
      x[lane] *= gain[lane];
    }
    if (scaled) store(x, scaled[i]);
  });
  columns.write_partials(sums, partials);
}

// There are many columns here, with few partial sums each, so one thread adds up each column.
template <class T>
__global__ void total_into_vector(In<Pack<float>> partials, float factor, Out<Pack<T>> vector) {
  if (thread_index() >= vector.size) return;
  Lanes total{};
  for (Index i = thread_index(); i < partials.size; i += vector.size) {
    const Lanes partial = load(partials[i]);
    FOR_EACH_LANE total[lane] += partial[lane];
  }
  FOR_EACH_LANE total[lane] *= factor;
  store(total, vector[thread_index()]);
}

// This launches the kernels above for a tensor of one shape.
template <class T>
struct Broadcaster {
  Queue queue;
  Index packs;
  Columns columns;

  Broadcaster(Queue on, Shape shape)
      : queue(on), packs(Nhwc{shape}.packs()), columns(Columns::of_each_sample({shape})) {}

  Index workspace_bytes() const { return columns.partial_floats(1) * kFloatBytes; }

  void spread(const float* values, const float* gains, const float* offsets, float offset_factor,
              float* output) const {
    launch(queue, spread_over_pixels<T>, columns.grid(), columns, {values, packs},
           {gains, columns.count}, {offsets, columns.count}, offset_factor, {output, packs});
  }
  void sum(const float* values, const float* weights, const float* gains, float* scaled,
           std::byte* workspace) const {
    launch(queue, sum_over_pixels<T>, columns.summing_grid(1), columns, {values, packs},
           {weights, packs}, {gains, columns.count}, {scaled, packs},
           {workspace, columns.partial_floats(1)});
  }
  void total(const std::byte* workspace, float factor, float* vector) const {
    launch(queue, total_into_vector<T>, Grid::of(columns.count),
           {workspace, columns.partial_floats(1) / kLanes}, factor, {vector, columns.count});
  }
};

template <class T>
class MeanKernel final : public Kernel {
 public:
  MeanKernel(const Mean& /*op*/, const KernelSpec& spec, Queue queue)
      : pixels_(queue, spec.inputs[0]), share_(1 / static_cast<float>(spec.inputs[0].pixels())) {}

  Needs needs() const override { return {.forward_workspace_bytes = pixels_.workspace_bytes()}; }
  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    pixels_.sum(io.inputs[0], nullptr, nullptr, nullptr, io.workspace);
    pixels_.total(io.workspace, share_, io.output);
  }
  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    pixels_.spread(nullptr, nullptr, io.output_gradient, share_, io.input_gradients[0]);
  }

 private:
  Broadcaster<T> pixels_;
  float share_;
};

template <class T>
class AddVectorKernel final : public Kernel {
 public:
  AddVectorKernel(const Add& /*op*/, const KernelSpec& spec, Queue queue)
      : pixels_(queue, spec.output) {}

  Needs needs() const override { return {.backward_workspace_bytes = pixels_.workspace_bytes()}; }
  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    pixels_.spread(io.inputs[0], nullptr, io.inputs[1], 1, io.output);
  }
  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    pixels_.sum(io.output_gradient, nullptr, nullptr, io.input_gradients[0], io.workspace);
    pixels_.total(io.workspace, 1, io.input_gradients[1]);
  }

 private:
  Broadcaster<T> pixels_;
};

template <class T>
class MultiplyByVectorKernel final : public Kernel {
 public:
  MultiplyByVectorKernel(const Multiply& /*op*/, const KernelSpec& spec, Queue queue)
      : pixels_(queue, spec.output) {}

  Needs needs() const override {
    return {.backward_workspace_bytes = pixels_.workspace_bytes(),
            .backward_reads_inputs = kAllInputs};
  }
  void forward(const Operands& io, const SliceContext& /*slice*/) override {
    pixels_.spread(io.inputs[0], io.inputs[1], nullptr, 1, io.output);
  }
  void backward(const Operands& io, const SliceContext& /*slice*/) override {
    pixels_.sum(io.output_gradient, io.inputs[0], io.inputs[1], io.input_gradients[0],
                io.workspace);
    pixels_.total(io.workspace, 1, io.input_gradients[1]);
  }

 private:
  Broadcaster<T> pixels_;
};

template <class T>
class DropPathKernel final : public Kernel {
 public:
  DropPathKernel(const DropPath& op, const KernelSpec& spec, Queue queue)
      : queue_(queue),
        packs_(Nhwc{spec.output}.packs()),
        columns_(Columns::of_each_sample({spec.output})),
        layer_{op, spec.training, spec.layer} {}

  void forward(const Operands& io, const SliceContext& slice) override {
    apply(slice, io.inputs[0], io.output);
  }
  void backward(const Operands& io, const SliceContext& slice) override {
    apply(slice, io.output_gradient, io.input_gradients[0]);
  }

 private:
  void apply(const SliceContext& slice, const float* from, float* to) const {
    launch(queue_, drop_samples<T>, columns_.grid(), columns_, layer_, slice, {from, packs_},
           {to, packs_});
  }

  Queue queue_;
  Index packs_;
  Columns columns_;
  DropPathLayer layer_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Mean& op, const KernelSpec& spec, Queue queue) {
  return make_typed<MeanKernel>(op, spec, queue);
}
std::unique_ptr<Kernel> make_kernel(const DropPath& op, const KernelSpec& spec, Queue queue) {
  return make_typed<DropPathKernel>(op, spec, queue);
}
std::unique_ptr<Kernel> make_broadcast(const Add& op, const KernelSpec& spec, Queue queue) {
  return make_typed<AddVectorKernel>(op, spec, queue);
}
std::unique_ptr<Kernel> make_broadcast(const Multiply& op, const KernelSpec& spec, Queue queue) {
  return make_typed<MultiplyByVectorKernel>(op, spec, queue);
}

}  // namespace trainerd::inline kernels::cuda
