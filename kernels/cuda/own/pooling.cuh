// The kernels that pool share this geometry, which links each window with the pixels in it.
#pragma once

#include "kernels/cuda/own/launch.cuh"

namespace trainerd::inline kernels::cuda {

// This is a WindowAxis together with the lengths of its input and output.
struct PoolAxis {
  struct Span {
    int begin, end;
  };

  int size, stride, padding, inputs, outputs;

  PoolAxis(const WindowAxis& axis, Index input_length, Index output_length)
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

struct PoolGeometry {
  Extent input, output;
  PoolAxis rows, columns;

  static PoolGeometry of(const Window& window, Shape from, Shape to) {
    return {
        Extent({from}), Extent({to}), {window.rows, from.h, to.h}, {window.columns, from.w, to.w}};
  }

  __device__ unsigned cell(Extent::Place out, Extent::Place in) const {
    return (in.y - rows.start(out.y)) * columns.size + in.x - columns.start(out.x);
  }
  __device__ float share(Extent::Place out) const {
    return 1 / static_cast<float>(rows.count_of(out.y) * columns.count_of(out.x));
  }

  template <class Visit>
  __device__ void for_each_input(Extent::Place out, const Visit& visit) const {
    for_each_place(out, rows.inputs_of(out.y), columns.inputs_of(out.x), visit);
  }
  template <class Visit>
  __device__ void for_each_output(Extent::Place in, const Visit& visit) const {
    for_each_place(in, rows.outputs_of(in.y), columns.outputs_of(in.x), visit);
  }

 private:
  template <class Visit>
  __device__ static void for_each_place(Extent::Place at, PoolAxis::Span down,
                                        PoolAxis::Span across, const Visit& visit) {
    for (at.y = down.begin; at.y < down.end; ++at.y) {
      for (at.x = across.begin; at.x < across.end; ++at.x) visit(at);
    }
  }
};

// Each lane has a byte, which holds the maximum's position in its window.
using Argmax = unsigned long long;

__device__ inline unsigned cell_of(Argmax all, int lane) { return all >> 8 * lane & 0xFF; }

// This sums the gradients of the windows whose maximum is at `in`.
template <class T>
__device__ Lanes gather_from_maxima(const PoolGeometry& geometry, Extent::Place in,
                                    In<Pack<T>> gradient, In<Argmax> argmax) {
  Lanes sum{};
  geometry.for_each_output(in, [&](Extent::Place out) {
    const unsigned index = geometry.output.index_of(out);
    const Lanes g = load(gradient[index]);
    const Argmax all = argmax[index];
    FOR_EACH_LANE sum[lane] += cell_of(all, lane) == geometry.cell(out, in) ? g[lane] : 0;
  });
  return sum;
}

}  // namespace trainerd::inline kernels::cuda
