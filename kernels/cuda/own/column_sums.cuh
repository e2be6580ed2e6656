// These helpers sum a tensor's rows, channel by channel. Each row of thread blocks leaves a partial
// sum, and the partial sums are totalled in a fixed order, so the bits are the same on every run.
// Either a second launch totals them, or the blocks that finish last (Form::totals_in_last_block).
//
// A *Finish* receives the totals, as finish(channel, totals). Channels of the padding count too.
#pragma once

#include "kernels/cuda/own/columns.cuh"

namespace trainerd::inline kernels::cuda {

template <int Sums, class Finish>
struct ColumnSums {
  using HoldsViews = void;
  // One block would be slow to add up all the partial sums, so they are added in groups first.
  static constexpr unsigned kGroupRows = 32;

  Out<float> partials;
  // These two are empty if a second launch does the totalling.
  In<float> written_partials;
  InOut<unsigned> tickets;
  Finish finish;

  static constexpr unsigned groups_of(unsigned rows) {
    return (rows + kGroupRows - 1) / kGroupRows;
  }

  // All threads of a summing grid must call this.
  __device__ void write(const Columns& columns, const Lanes (&sums)[Sums]) const {
    columns.write_partials(sums, partials);
    if (!tickets) return;
    const unsigned channels = columns.count * kLanes;
    const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
    const unsigned channel = blockIdx.x * blockDim.x * kLanes + thread;
    const bool has_channel = thread < blockDim.x * kLanes && channel < channels;
    const unsigned groups = groups_of(gridDim.y);
    const unsigned first = blockIdx.y / kGroupRows * kGroupRows;
    const unsigned rows = std::min(gridDim.y - first, unsigned{kGroupRows});
    unsigned* own_tickets = &tickets[blockIdx.x * (groups + 1)];

    float totals[Sums];
    if (!is_last(own_tickets + blockIdx.y / kGroupRows, rows)) return;
    if (has_channel) add_rows(first, rows, 1, channels, channel, totals);
    if (groups > 1) {
      UNROLLED for (int sum = 0; sum < Sums; ++sum) {
        if (has_channel) partials[(first * Sums + sum) * channels + channel] = totals[sum];
      }
      if (!is_last(own_tickets + groups, groups)) return;
      if (has_channel) add_rows(0, groups, kGroupRows, channels, channel, totals);
    }
    if (has_channel) finish(channel, totals);
  }

  // This returns true in the last of `blocks` blocks, which then sees what the others wrote. The
  // ticket counter wraps to zero, ready for the next launch.
  __device__ static bool is_last(unsigned* ticket, unsigned blocks) {
    __threadfence();
    __syncthreads();
    if (threadIdx.x + threadIdx.y == 0) {
      shared_floats[0] = atomicInc(ticket, blocks - 1) == blocks - 1 ? 1 : 0;
      __threadfence();
    }
    __syncthreads();
    return shared_floats[0] == 1;
  }

  // The loads bypass the L1 cache, which does not see other blocks' writes.
  __device__ void add_rows(unsigned first, unsigned rows, unsigned stride, unsigned channels,
                           unsigned channel, float (&totals)[Sums]) const {
    UNROLLED for (int sum = 0; sum < Sums; ++sum) totals[sum] = 0;
    UNROLLED_BY_8
    for (unsigned row = 0; row < rows; ++row) {
      const unsigned line = (first + row * stride) * Sums;
      UNROLLED for (int sum = 0; sum < Sums; ++sum) {
        totals[sum] += __ldcg(&written_partials[(line + sum) * channels + channel]);
      }
    }
  }
};

// Each column has a block, and each of its channels has a column of threads.
template <int Sums, class Finish>
__global__ void total_columns(In<float> partials, Finish finish) {
  const unsigned channels = gridDim.x * kLanes;
  const unsigned count = static_cast<unsigned>(partials.size) / (Sums * channels);
  UNROLLED for (int sum = 0; sum < Sums; ++sum) {
    float own = 0;
    UNROLLED_BY_4
    for (unsigned partial = threadIdx.y; partial < count; partial += blockDim.y) {
      own += partials[(partial * Sums + sum) * channels + thread_index()];
    }
    shared_floats[sum * kBlockThreads + threadIdx.y * kLanes + threadIdx.x] = own;
  }
  __syncthreads();
  if (threadIdx.y > 0) return;
  float totals[Sums];
  UNROLLED for (int sum = 0; sum < Sums; ++sum) {
    totals[sum] = 0;
    for (unsigned y = 0; y < blockDim.y; ++y) {
      totals[sum] += shared_floats[sum * kBlockThreads + y * kLanes + threadIdx.x];
    }
  }
  finish(thread_index(), totals);
}

// This launches a summing kernel and has its sums totalled. `workspace` holds the partial sums.
template <int Sums, class Finish, class... Parameters>
void launch_sums(const Queue& queue,
                 void (*kernel)(Columns, ColumnSums<Sums, Finish>, Parameters...),
                 const Columns& columns, void* workspace,
                 const std::type_identity_t<Finish>& finish,
                 std::type_identity_t<Parameters>... arguments) {
  const Grid grid = columns.summing_grid(Sums);
  const Index partials = columns.partial_floats(Sums);
  const Index tickets = grid.blocks.x * (ColumnSums<Sums, Finish>::groups_of(grid.blocks.y) + 1);
  if (tickets <= std::ssize(queue.tickets)) {
    launch(queue, kernel, grid, columns,
           {{workspace, partials}, {workspace, partials}, {queue.tickets.data(), tickets}, finish},
           arguments...);
    return;
  }
  launch(queue, kernel, grid, columns, {{workspace, partials}, {}, {}, {}}, arguments...);
  const Grid totalling{dim3(columns.count), dim3(kLanes, kBlockThreads / kLanes),
                       Index{Sums} * kBlockThreads};
  launch(queue, total_columns<Sums, Finish>, totalling, {workspace, partials}, finish);
}

}  // namespace trainerd::inline kernels::cuda
