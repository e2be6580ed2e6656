// These are matrix products that a block computes through shared memory, one square *tile* at a
// time and in fp32. Each thread keeps a *patch* of the result in its registers. All threads of a
// block must call them together.
#pragma once

#include "kernels/cuda/own/launch.cuh"

namespace trainerd::inline kernels::cuda {

constexpr unsigned kTile = 64;
constexpr unsigned kPatch = 4;
constexpr unsigned kPatchesAcross = kTile / kPatch;
static_assert(kPatchesAcross * kPatchesAcross == kBlockThreads);
// The rows of a tile are this far apart, so that neighbouring rows start in different banks.
constexpr unsigned kTilePitch = kTile + kPatch;

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name to declare.
#define FOR_EACH_IN_PATCH(i) UNROLLED for (unsigned i = 0; i < kPatch; ++i)

inline Grid tile_grid(Index blocks) {
  return {dim3(blocks), dim3(kBlockThreads), 2 * kTile * kTilePitch};
}

// A StridedMatrix is part of a tensor. It reads as zeros beyond its rows and columns.
template <class T>
struct StridedMatrix {
  View<T> tensor;
  unsigned start, pitch, rows, columns;

  __device__ StridedMatrix from_row(unsigned row) const {
    return {tensor, start + row * pitch, pitch, rows - row, columns};
  }
  __device__ StridedMatrix from_column(unsigned column) const {
    return {tensor, start + column, pitch, rows, columns - column};
  }
  __device__ Lanes read(unsigned row, unsigned column) const {
    Lanes lanes{};
    if (row >= rows || column >= columns) return lanes;
    const unsigned first = start + row * pitch + column;
    if (first % kLanes == 0 && column + kLanes <= columns) {
      return load(reinterpret_cast<const Pack<std::remove_const_t<T>>&>(tensor[first]));
    }
    FOR_EACH_LANE {
      if (column + lane < columns) lanes[lane] = static_cast<float>(tensor[first + lane]);
    }
    return lanes;
  }
};

struct alignas(16) PatchRow {
  float values[kPatch];

  __device__ float& operator[](unsigned j) { return values[j]; }
  __device__ float operator[](unsigned j) const { return values[j]; }
};

// The threads that share a patch's rows are neighbours in a warp.
struct Patch {
  PatchRow rows[kPatch];

  __device__ PatchRow& operator[](unsigned i) { return rows[i]; }
  __device__ const PatchRow& operator[](unsigned i) const { return rows[i]; }

  __device__ static unsigned row(unsigned i) { return threadIdx.x / kPatchesAcross * kPatch + i; }
  // A patch has these columns of `dot_rows`. They are spread out to avoid bank conflicts.
  __device__ static unsigned token_column(unsigned j) {
    return threadIdx.x % kPatchesAcross + j * kPatchesAcross;
  }
  // A patch has these columns of `add_weighted_rows`.
  __device__ static unsigned channel_column(unsigned j) {
    return threadIdx.x % kPatchesAcross * kPatch + j;
  }
  // A warp that has none of a tile's first `count` rows can skip the arithmetic.
  __device__ static bool warp_has_any_of(unsigned count) {
    return threadIdx.x / kWarpThreads * (kWarpThreads / kPatchesAcross * kPatch) < count;
  }
};

enum SharedTile : unsigned { kLeftTile, kRightTile };

__device__ inline float& tile_value(SharedTile tile, unsigned row, unsigned column) {
  return shared_floats[(tile * kTile + row) * kTilePitch + column];
}
__device__ inline PatchRow tile_values(SharedTile tile, unsigned row, unsigned column) {
  return reinterpret_cast<const PatchRow&>(tile_value(tile, row, column));
}

template <class T>
__device__ void copy_to_tile(const StridedMatrix<T>& matrix, SharedTile tile) {
  constexpr unsigned kRowPacks = kTile / kLanes;
  for (unsigned i = threadIdx.x; i < kTile * kRowPacks; i += kBlockThreads) {
    const unsigned row = i / kRowPacks;
    const unsigned column = i % kRowPacks * kLanes;
    store(matrix.read(row, column), reinterpret_cast<Pack<float>&>(tile_value(tile, row, column)));
  }
}

template <class Fill>
__device__ void refill_tiles(const Fill& fill) {
  __syncthreads();  // Other threads may still be reading the old tiles.
  fill();
  __syncthreads();
}

// This returns the first tile of left * right^T.
template <class T>
__device__ Patch dot_rows(const StridedMatrix<T>& left, const StridedMatrix<T>& right) {
  Patch sums{};
  for (unsigned first = 0; first < left.columns; first += kTile) {
    refill_tiles([&] {
      copy_to_tile(left.from_column(first), kLeftTile);
      copy_to_tile(right.from_column(first), kRightTile);
    });
    if (!Patch::warp_has_any_of(left.rows)) continue;
    NOT_UNROLLED for (unsigned k = 0; k < kTile && first + k < left.columns; k += kPatch) {
      Patch others;
      FOR_EACH_IN_PATCH(j) others[j] = tile_values(kRightTile, Patch::token_column(j), k);
      FOR_EACH_IN_PATCH(i) {
        const PatchRow own = tile_values(kLeftTile, Patch::row(i), k);
        FOR_EACH_IN_PATCH(j) {
          FOR_EACH_IN_PATCH(d) sums[i][j] = fmaf(own[d], others[j][d], sums[i][j]);
        }
      }
    }
  }
  return sums;
}

// This adds weights * (the first tile of `right`) to the first `rows` rows of `sums`. The weights
// are laid out like a result of `dot_rows`.
template <class T>
__device__ void add_weighted_rows(const Patch& weights, unsigned rows,
                                  const StridedMatrix<T>& right, Patch& sums) {
  refill_tiles([&] {
    FOR_EACH_IN_PATCH(i) {
      FOR_EACH_IN_PATCH(j) {
        tile_value(kLeftTile, Patch::row(i), Patch::token_column(j)) = weights[i][j];
      }
    }
    copy_to_tile(right, kRightTile);
  });
  if (!Patch::warp_has_any_of(rows)) return;
  NOT_UNROLLED for (unsigned k = 0; k < kTile && k < right.rows; k += kPatch) {
    Patch others;
    FOR_EACH_IN_PATCH(d) others[d] = tile_values(kRightTile, k + d, Patch::channel_column(0));
    FOR_EACH_IN_PATCH(i) {
      const PatchRow own = tile_values(kLeftTile, Patch::row(i), k);
      FOR_EACH_IN_PATCH(j) {
        FOR_EACH_IN_PATCH(d) sums[i][j] = fmaf(own[d], others[d][j], sums[i][j]);
      }
    }
  }
}

// This writes the sums of `add_weighted_rows` to the first tile of `matrix`.
template <class T>
__device__ void write_patch(const Patch& sums, const StridedMatrix<T>& matrix) {
  FOR_EACH_IN_PATCH(i) {
    FOR_EACH_IN_PATCH(j) {
      if (Patch::row(i) >= matrix.rows || Patch::channel_column(j) >= matrix.columns) continue;
      matrix.tensor[matrix.start + Patch::row(i) * matrix.pitch + Patch::channel_column(j)] =
          static_cast<T>(sums[i][j]);
    }
  }
}

}  // namespace trainerd::inline kernels::cuda
