// These are PowerSGD's passes, which kernels/low_rank.h explains. Each piece has a thread block.

#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/launch.cuh"

namespace trainerd::inline kernels::cuda {
namespace {

static_assert(LowRankPiece::kMostRows * kWarpThreads == kBlockThreads);
static_assert(LowRankPiece::kMostColumns == kBlockThreads);

struct LowRankViews {
  using HoldsViews = void;

  int rank;
  In<LowRankPiece> pieces;
  InOut<float> gradients, residuals, p, q, own_q, summed_q;
  In<float> loss_scale;
};

// Each row has a warp.
__global__ void project_rows(LowRankViews io) {
  const LowRankPiece at = io.pieces[blockIdx.x];
  if (at.columns == 0) {
    for (Index i = threadIdx.x; i < at.rows; i += blockDim.x)
      io.p[at.p + i] = io.gradients[at.offset + i];
    return;
  }
  const Index row = at.part.begin + threadIdx.x / kWarpThreads;
  const Index lane = threadIdx.x % kWarpThreads;
  if (row >= at.part.end) return;
  const Index start = at.offset + row * at.columns;
  const float scale = io.loss_scale[0];
  UNROLLED_BY_4
  for (Index i = lane; i < at.columns; i += kWarpThreads)
    io.gradients[start + i] += scale * io.residuals[start + i];
  for (int r = 0; r < io.rank; ++r) {
    float sum = 0;
    UNROLLED_BY_4
    for (Index i = lane; i < at.columns; i += kWarpThreads)
      sum = fmaf(io.gradients[start + i], io.q[at.q + r * at.columns + i], sum);
    sum = sum_across(kWarpThreads, sum);
    if (lane == 0) io.p[at.p + r * at.rows + row] = sum;
  }
}

// One warp does the modified Gram-Schmidt process. A thread touches only its own rows of P, so it
// needs no barrier.
__global__ void orthonormalize_columns(LowRankViews io) {
  const LowRankPiece at = io.pieces[blockIdx.x];
  const auto p = [&](int r, Index row) -> float& { return io.p[at.p + r * at.rows + row]; };
  const auto dot = [&](int a, int b) {
    float sum = 0;
    for (Index row = threadIdx.x; row < at.rows; row += kWarpThreads)
      sum = fmaf(p(a, row), p(b, row), sum);
    return sum_across(kWarpThreads, sum);
  };
  const auto divide = [&](int r, bool is_kept, float divisor) {
    for (Index row = threadIdx.x; row < at.rows; row += kWarpThreads)
      p(r, row) = is_kept ? p(r, row) / divisor : 0;
  };
  for (int r = 0; r < io.rank; ++r) {
    // P grows with the square of the gradient, so its own squares could leave a float's range.
    float largest = 0;
    for (Index row = threadIdx.x; row < at.rows; row += kWarpThreads)
      largest = fmaxf(largest, fabsf(p(r, row)));
    largest = max_across(kWarpThreads, largest);
    divide(r, largest > 0, largest);
    for (int round = 0; round < kGramSchmidtRounds; ++round) {
      for (int earlier = 0; earlier < r; ++earlier) {
        const float overlap = dot(earlier, r);
        for (Index row = threadIdx.x; row < at.rows; row += kWarpThreads)
          p(r, row) -= overlap * p(earlier, row);
      }
      const float squares = dot(r, r);
      divide(r, squares > least_kept_share(round), sqrtf(squares));
    }
  }
}

// Each column has a thread, which serves four of P's columns in one walk down the rows.
__global__ void project_columns_back(LowRankViews io) {
  constexpr int kAtOnce = 4;
  const LowRankPiece at = io.pieces[blockIdx.x];
  const Index column = at.part.begin + threadIdx.x;
  if (column >= at.part.end) return;
  for (int first = 0; first < io.rank; first += kAtOnce) {
    float sums[kAtOnce] = {};
    UNROLLED_BY_4
    for (Index row = 0; row < at.rows; ++row) {
      const float m = io.gradients[at.offset + row * at.columns + column];
      UNROLLED for (int i = 0; i < kAtOnce; ++i) {
        if (first + i < io.rank)
          sums[i] = fmaf(m, io.p[at.p + (first + i) * at.rows + row], sums[i]);
      }
    }
    UNROLLED for (int i = 0; i < kAtOnce; ++i) {
      const Index place = at.q + (first + i) * at.columns + column;
      if (first + i < io.rank) io.own_q[place] = io.summed_q[place] = sums[i];
    }
  }
}

__global__ void expand_rows(LowRankViews io) {
  const LowRankPiece at = io.pieces[blockIdx.x];
  if (at.columns == 0) {
    for (Index i = threadIdx.x; i < at.rows; i += blockDim.x)
      io.gradients[at.offset + i] = io.p[at.p + i];
    return;
  }
  const Index row = at.part.begin + threadIdx.x / kWarpThreads;
  if (row >= at.part.end) return;
  const float unscale = 1 / io.loss_scale[0];
  for (Index i = threadIdx.x % kWarpThreads; i < at.columns; i += kWarpThreads) {
    const Index place = at.offset + row * at.columns + i;
    float left_out = io.gradients[place];
    float product = 0;
    for (int r = 0; r < io.rank; ++r) {
      const float p = io.p[at.p + r * at.rows + row];
      left_out = fmaf(-p, io.own_q[at.q + r * at.columns + i], left_out);
      product = fmaf(p, io.summed_q[at.q + r * at.columns + i], product);
    }
    io.residuals[place] = left_out * unscale;
    io.gradients[place] = product;
  }
}

__global__ void keep_summed_q(LowRankViews io) {
  const LowRankPiece at = io.pieces[blockIdx.x];
  const Index column = at.part.begin + threadIdx.x;
  for (int r = 0; r < io.rank && column < at.part.end; ++r) {
    const Index place = at.q + r * at.columns + column;
    Index zeros = 0;
    while (zeros < at.rows && io.p[at.p + r * at.rows + zeros] == 0) ++zeros;
    io.q[place] = zeros == at.rows ? first_q(place) : io.summed_q[place];
  }
}

}  // namespace

void run_low_rank(Queue queue, LowRankPass pass, std::span<const LowRankPiece> pieces,
                  const LowRankMemory& memory) {
  constexpr std::array kKernels{project_rows, orthonormalize_columns, project_columns_back,
                                expand_rows, keep_summed_q};
  if (pieces.empty()) return;
  const auto view = [](std::span<float> all) { return InOut<float>(all.data(), std::ssize(all)); };
  const int threads = pass == LowRankPass::orthonormalize ? kWarpThreads : kBlockThreads;
  launch(queue, kKernels[static_cast<int>(pass)], {dim3(pieces.size()), dim3(threads)},
         {static_cast<int>(memory.rank),
          {pieces.data(), std::ssize(pieces)},
          view(memory.gradients),
          view(memory.residuals),
          view(memory.p),
          view(memory.q),
          view(memory.own_q),
          view(memory.summed_q),
          {memory.loss_scale, 1}});
}

}  // namespace trainerd::inline kernels::cuda
