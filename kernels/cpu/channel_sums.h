#pragma once

#include <span>

#include "base/parallel.h"
#include "kernels/cpu/kernels.h"

namespace trainerd::cpu {

inline Index channel_sums_bytes(const Blocked& tensor) {
  return tensor.planes() * static_cast<Index>(sizeof(PlaneSums));
}

// A reduction over each channel, and a pass that uses its result:
//
//   gather(block, plane offset, sums)   for every plane
//   combine(block, sums of its planes)  once for each block, with the samples in order
//   apply(block, plane offset)          for every plane
//
// The arithmetic is the same for any thread count. Only the schedule changes.
template <class Gather, class Combine, class Apply>
void reduce_channels(const Blocked& tensor, int threads, std::byte* workspace, const Gather& gather,
                     const Combine& combine, const Apply& apply) {
  const Index samples = tensor.shape.n;
  const Index blocks = tensor.blocks();
  auto* sums = reinterpret_cast<PlaneSums*>(workspace);
  const auto gather_plane = [&](Index block, Index n) {
    gather(block, tensor.plane_at(n, block), sums[block * samples + n]);
  };
  const auto combine_block = [&](Index block) {
    combine(block, std::span<const PlaneSums>(sums + block * samples, samples));
  };

  if (blocks % threads == 0 || blocks >= Index{8} * threads) {
    // A thread that keeps a whole block finds it in its cache for the second pass.
    parallel_for(blocks, [&](Index block) {
      for (Index n = 0; n < samples; ++n) gather_plane(block, n);
      combine_block(block);
      for (Index n = samples - 1; n >= 0; --n) apply(block, tensor.plane_at(n, block));
    });
    return;
  }
  parallel_for(tensor.planes(), [&](Index i) { gather_plane(i % blocks, i / blocks); });
  parallel_for(blocks, combine_block);
  parallel_for(tensor.planes(), [&](Index i) { apply(i % blocks, i * tensor.plane_size()); });
}

// Adds up one lane of one of the two sums.
inline double total(std::span<const PlaneSums> planes, LaneValues PlaneSums::*which, Index lane) {
  double sum = 0;
  for (const PlaneSums& plane : planes) sum += (plane.*which)[lane];
  return sum;
}

// The backward half of a fused bias and ReLU, in one pass: masks the output gradient in place, and
// sums it into the bias gradient, if there is one. Needs channel_sums_bytes of workspace.
inline void bias_relu_backward(const Setup& setup, bool relu, const Operands& at) {
  if (!relu && at.bias_gradient == nullptr) return;
  const Blocked output = setup.output();
  reduce_channels(
      output, setup.options.threads, at.workspace,
      [&](Index /*block*/, Index plane, PlaneSums& sums) {
        float* gradient = at.output_gradient + plane;
        setup.simd.bias_relu_backward(relu ? at.output + plane : nullptr, gradient,
                                      output.shape.pixels(), gradient, sums);
      },
      [&](Index block, std::span<const PlaneSums> planes) {
        if (at.bias_gradient == nullptr) return;
        const Range channels = output.channels_of(block);
        for (Index lane = 0; lane < channels.size(); ++lane) {
          at.bias_gradient[channels.begin + lane] =
              static_cast<float>(total(planes, &PlaneSums::first, lane));
        }
      },
      [](Index /*block*/, Index /*plane*/) {});
}

}  // namespace trainerd::cpu
