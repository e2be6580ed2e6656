// Every worker multiplies the same factors, and must get the same bits on any card. cuBLASLt does
// not promise that.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/launch.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

struct Sizes {
  unsigned samples, units, channels, cells, unit_packs, channel_packs;
};

// A thread takes a pack of units by a pack of channels. Neighbours take neighbouring cells, which
// are neighbours in the canonical weights.
template <class T>
__global__ void multiply_rows(Sizes sizes, In<Pack<T>> inputs, In<Pack<T>> gradients,
                              Out<float> product) {
  const unsigned cell = thread_index() % sizes.cells;
  const unsigned channel_pack = thread_index() / sizes.cells % sizes.channel_packs;
  const unsigned unit_pack = thread_index() / sizes.cells / sizes.channel_packs;
  if (unit_pack >= sizes.unit_packs) return;
  Lanes sums[kLanes] = {};
  for (Index n = 0; n < sizes.samples; ++n) {
    const Lanes x = load(inputs[(n * sizes.cells + cell) * sizes.channel_packs + channel_pack]);
    const Lanes g = load(gradients[n * sizes.unit_packs + unit_pack]);
    UNROLLED for (int row = 0; row < kLanes; ++row) {
      FOR_EACH_LANE sums[row][lane] = fmaf(g[row], x[lane], sums[row][lane]);
    }
  }
  UNROLLED for (int row = 0; row < kLanes; ++row) {
    const Index unit = unit_pack * kLanes + row;
    FOR_EACH_LANE {
      const unsigned channel = channel_pack * kLanes + lane;
      if (unit < sizes.units && channel < sizes.channels) {
        product[(unit * sizes.channels + channel) * sizes.cells + cell] = sums[row][lane];
      }
    }
  }
}

}  // namespace

void multiply_factors(Queue queue, const Factors& factors, float* gradient) {
  const Nhwc input{factors.input};
  const Nhwc output{{factors.input.n, factors.units}};
  const auto narrow = [](Index size) { return static_cast<unsigned>(size); };
  const Sizes sizes{narrow(input.shape.n),      narrow(factors.units),
                    narrow(input.shape.c),      narrow(input.shape.pixels()),
                    narrow(output.row_packs()), narrow(input.row_packs())};
  with_type(queue.precision, [&](auto type) {
    launch(queue, multiply_rows<decltype(type)>,
           Grid::of(output.row_packs() * input.row_packs() * input.shape.pixels()), sizes,
           {factors.rows.inputs, input.packs()}, {factors.rows.gradients, output.packs()},
           {gradient, factors.units * input.shape.sample_size()});
  });
}

}  // namespace trainerd::inline kernels::cuda
