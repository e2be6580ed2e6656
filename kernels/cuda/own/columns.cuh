// Columns serves kernels that work channel by channel. A thread stays in one *column* of packs, so
// its channels' constants stay in registers. The grids follow from the shape alone, so sums over
// the rows have the same bits on every run.
#pragma once

#include "kernels/cuda/own/launch.cuh"

namespace trainerd::inline kernels::cuda {

struct Columns {
  unsigned rows;
  unsigned count;
  unsigned row_packs;
  bool is_reversed = false;

  Columns(Index row_count, Index packs) : rows(row_count), count(packs), row_packs(packs) {}
  explicit Columns(Nhwc tensor) : Columns(tensor.rows(), tensor.row_packs()) {}
  // Here each sample has columns of its own, whose rows are its pixels.
  static Columns of_each_sample(Nhwc tensor) {
    Columns columns(tensor.shape.pixels(), tensor.row_packs());
    columns.count *= tensor.shape.n;
    return columns;
  }

  // Only a kernel that maps may walk backwards, because a sum would change its order.
  Columns walked(const Form& form) const {
    Columns columns = *this;
    columns.is_reversed = form.walks_backwards;
    return columns;
  }

  // This grid is for a kernel that only maps.
  Grid grid() const { return grid(8, 65'535); }
  // A kernel that also sums has few rows of blocks, since each row leaves a *partial* sum.
  Grid summing_grid(int sums) const {
    Grid summing = grid(16, 1024);
    summing.shared_floats = Index{sums} * kLanes * kBlockThreads;
    return summing;
  }
  Index partial_floats(int sums) const {
    return Index{summing_grid(sums).blocks.y} * sums * count * kLanes;
  }

  __device__ static unsigned own() { return thread_index(); }
  __device__ bool has_own() const { return own() < count; }

  // This calls use(index, fetch(index)) for this thread's packs. It fetches several before it uses
  // any, since only many loads at a time keep the memory busy.
  template <int MostAtOnce = 4, class Fetch, class Use>
  __device__ void for_each_own(const Fetch& fetch, const Use& use) const {
    using Fetched = decltype(fetch(0U));
    constexpr int kAtOnce = std::clamp<int>(kBytesInFlight / sizeof(Fetched), 1, MostAtOnce);
    if (!has_own()) return;
    const unsigned top = own() / row_packs * rows * row_packs + own() % row_packs;
    const OwnRows own_rows = is_reversed ? rows_from_the_end() : interleaved_rows();
    const unsigned stride = own_rows.stride * row_packs;
    const unsigned end = top + own_rows.end * row_packs;
    unsigned i = top + own_rows.first * row_packs;
    for (; i + (kAtOnce - 1) * stride < end; i += kAtOnce * stride) {
      Fetched fetched[kAtOnce];
      UNROLLED for (int k = 0; k < kAtOnce; ++k) fetched[k] = fetch(i + k * stride);
      UNROLLED for (int k = 0; k < kAtOnce; ++k) use(i + k * stride, fetched[k]);
    }
    for (; i < end; i += stride) use(i, fetch(i));
  }

  // This serves a kernel that finds its own packs from the row.
  template <class Visit>
  __device__ void for_each_own_row(const Visit& visit) const {
    if (!has_own()) return;
    const OwnRows own_rows = interleaved_rows();
    for (unsigned row = own_rows.first; row < own_rows.end; row += own_rows.stride) visit(row);
  }

  // This adds up the block's sums. Partials are [row of blocks][sum][channel].
  template <int Sums>
  __device__ void write_partials(const Lanes (&sums)[Sums], Out<float> partials) const {
    const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
    UNROLLED for (int sum = 0; sum < Sums; ++sum) {
      FOR_EACH_LANE shared_floats[(sum * kLanes + lane) * kBlockThreads + thread] = sums[sum][lane];
    }
    __syncthreads();
    if (!has_own()) return;
    for (unsigned value = threadIdx.y; value < Sums * kLanes; value += blockDim.y) {
      float total = 0;
      for (unsigned y = 0; y < blockDim.y; ++y) {
        total += shared_floats[value * kBlockThreads + y * blockDim.x + threadIdx.x];
      }
      const unsigned line = blockIdx.y * Sums + value / kLanes;
      partials[(line * count + own()) * kLanes + value % kLanes] = total;
    }
  }

 private:
  static constexpr int kBytesInFlight = 192;  // More for each thread would cost occupancy.

  struct OwnRows {
    unsigned first, end, stride;
  };

  __device__ OwnRows interleaved_rows() const {
    return {blockIdx.y * blockDim.y + threadIdx.y, rows, gridDim.y * blockDim.y};
  }
  // Each row of blocks has a stretch of its own, and the blocks that start first have the last.
  __device__ OwnRows rows_from_the_end() const {
    const unsigned stretch = ((rows - 1) / (gridDim.y * blockDim.y) + 1) * blockDim.y;
    const unsigned begin = (gridDim.y - 1 - blockIdx.y) * stretch;
    return {begin + threadIdx.y, std::min(begin + stretch, rows), blockDim.y};
  }

  Grid grid(Index rows_per_thread, Index most_blocks) const {
    const Index across = ceil_div(count, kWarpThreads);
    const dim3 threads(ceil_div(count, across), kBlockThreads / ceil_div(count, across));
    const Index down = ceil_div(rows, threads.y * rows_per_thread);
    return {dim3(across, std::min(down, ceil_div(most_blocks, across))), threads};
  }
};

}  // namespace trainerd::inline kernels::cuda
