// Batch norms and bias gradients reduce over each channel. The schedule here depends on the number
// of threads, but the arithmetic does not.
#pragma once

#include <span>

#include "base/parallel.h"
#include "kernels/cpu/kernels.h"

namespace trainerd::inline kernels::cpu {

inline Index channel_sums_bytes(const Blocked& tensor) {
  return tensor.planes() * static_cast<Index>(sizeof(PlaneSums));
}

// A thread that keeps a whole block finds it in its cache for a second pass. That pays if the
// blocks can be shared out evenly.
inline bool threads_keep_blocks(const Blocked& tensor, int threads) {
  return tensor.blocks() % threads == 0 || tensor.blocks() >= Index{8} * threads;
}

// This calls gather(block, plane offset, sums) for every plane, then combine(block, the sums of its
// planes in order) for every block, and then apply(block, plane offset) for every plane.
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

  if (threads_keep_blocks(tensor, threads)) {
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

inline double total(std::span<const PlaneSums> planes, LaneValues PlaneSums::*which, Index lane) {
  double sum = 0;
  for (const PlaneSums& plane : planes) sum += (plane.*which)[lane];
  return sum;
}

}  // namespace trainerd::inline kernels::cpu
