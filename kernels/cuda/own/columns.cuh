#pragma once

// For kernels that work channel by channel. A thread stays in one *column* of packs, so that it
// keeps its channels' numbers in registers as it goes down the rows. Sums take two launches and no
// atomics, and the grids follow from the shape alone, so their bits are the same on every run.

#include "kernels/cuda/own/launch.cuh"

namespace trainerd::cuda {

struct Columns {
  unsigned rows;
  unsigned count;

  explicit Columns(Nhwc tensor) : rows(tensor.rows()), count(tensor.row_packs()) {}

  // For a kernel that only maps.
  Grid grid() const { return grid(8, 65'535); }
  // For one that also sums. Each row of blocks leaves one *partial* sum, so it has few of them.
  Grid summing_grid(int sums) const {
    Grid summing = grid(16, 1024);
    summing.shared_floats = Index{sums} * kLanes * kBlockThreads;
    return summing;
  }
  Index partial_floats(int sums) const {
    return Index{summing_grid(sums).blocks.y} * sums * count * kLanes;
  }
  // For a kernel that adds up the partials: a block for each column.
  Grid totalling_grid(int sums) const {
    return {dim3(count), dim3(kLanes, kBlockThreads / kLanes), Index{sums} * kBlockThreads};
  }

  __device__ static unsigned own() { return thread_index(); }
  __device__ bool has_own() const { return own() < count; }

  // Calls use(index, fetch(index)) for this thread's packs. It fetches several before it uses any,
  // since memory is only kept busy by many loads at a time.
  template <class Fetch, class Use>
  __device__ void for_each_own(const Fetch& fetch, const Use& use) const {
    using Fetched = decltype(fetch(0U));
    constexpr int kAtOnce = std::clamp<int>(kBytesInFlight / sizeof(Fetched), 1, 4);
    if (!has_own()) return;
    const unsigned stride = gridDim.y * blockDim.y * count;
    const unsigned end = rows * count;
    unsigned i = (blockIdx.y * blockDim.y + threadIdx.y) * count + own();
    for (; i + (kAtOnce - 1) * stride < end; i += kAtOnce * stride) {
      Fetched fetched[kAtOnce];
      UNROLLED for (int k = 0; k < kAtOnce; ++k) fetched[k] = fetch(i + k * stride);
      UNROLLED for (int k = 0; k < kAtOnce; ++k) use(i + k * stride, fetched[k]);
    }
    for (; i < end; i += stride) use(i, fetch(i));
  }

  // Adds up the block's sums. Partials are [row of blocks][sum][channel].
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
  static constexpr int kBytesInFlight = 192;  // For each thread. More would cost occupancy.

  Grid grid(Index rows_per_thread, Index most_blocks) const {
    const Index across = ceil_div(count, kWarpThreads);
    const dim3 threads(ceil_div(count, across), kBlockThreads / ceil_div(count, across));
    const Index down = ceil_div(rows, threads.y * rows_per_thread);
    return {dim3(across, std::min(down, ceil_div(most_blocks, across))), threads};
  }
};

// In a totalling grid: the totals of the channel thread_index(). True in the one thread that has
// them.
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

}  // namespace trainerd::cuda
