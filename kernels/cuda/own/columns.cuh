// Columns serves kernels that work channel by channel. A thread stays in one *column* of packs, so
// its channels' constants stay in registers. Sums take two launches and no atomics, and the grids
// follow from the shape alone, so their bits are the same on every run.
#pragma once

#include "kernels/cuda/own/launch.cuh"

namespace trainerd::inline kernels::cuda {

struct Columns {
  unsigned rows;
  unsigned count;
  unsigned row_packs;

  Columns(Index row_count, Index packs) : rows(row_count), count(packs), row_packs(packs) {}
  explicit Columns(Nhwc tensor) : Columns(tensor.rows(), tensor.row_packs()) {}
  // Here each sample has columns of its own, whose rows are its pixels.
  static Columns of_each_sample(Nhwc tensor) {
    Columns columns(tensor.shape.pixels(), tensor.row_packs());
    columns.count *= tensor.shape.n;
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
  // A kernel that adds up the partial sums has a block for each column.
  Grid totalling_grid(int sums) const {
    return {dim3(count), dim3(kLanes, kBlockThreads / kLanes), Index{sums} * kBlockThreads};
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
    const unsigned stride = gridDim.y * blockDim.y * row_packs;
    const unsigned end = top + rows * row_packs;
    unsigned i = top + first_row() * row_packs;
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
    for (unsigned row = first_row(); row < rows; row += gridDim.y * blockDim.y) visit(row);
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

  __device__ static unsigned first_row() { return blockIdx.y * blockDim.y + threadIdx.y; }

  Grid grid(Index rows_per_thread, Index most_blocks) const {
    const Index across = ceil_div(count, kWarpThreads);
    const dim3 threads(ceil_div(count, across), kBlockThreads / ceil_div(count, across));
    const Index down = ceil_div(rows, threads.y * rows_per_thread);
    return {dim3(across, std::min(down, ceil_div(most_blocks, across))), threads};
  }
};

// In a totalling grid, this sums channel thread_index(). It returns true in the one thread that has
// the totals.
template <int Sums>
__device__ bool add_partials(In<float> partials, float (&totals)[Sums]) {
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
  if (threadIdx.y > 0) return false;
  UNROLLED for (int sum = 0; sum < Sums; ++sum) {
    totals[sum] = 0;
    for (unsigned y = 0; y < blockDim.y; ++y) {
      totals[sum] += shared_floats[sum * kBlockThreads + y * kLanes + threadIdx.x];
    }
  }
  return true;
}

}  // namespace trainerd::inline kernels::cuda
