// These describe the matrix products of a 1x1 convolution, on one thread. Their operands are
// packed, so that the inner loops have fixed strides.
//
// A *tile* is a copy of some pixels of a tensor, as [block][pixel][lanes]. A *panel* holds the
// weights for up to kPanelBlocks blocks of the result, as [step][block][lanes]. In bf16, each float
// of an operand holds the values of two successive steps. Results are always fp32.
#pragma once

#include <array>

#include "base/index.h"

namespace trainerd::inline kernels::cpu {

constexpr Index kPanelBlocks = 3;

// A region of memory is `runs` runs of `floats`, which start `stride` apart.
struct Region {
  const float* start = nullptr;
  Index floats = 0;
  Index runs = 0;
  Index stride = 0;
};

// A product prefetches these regions little by little, so that memory works while it computes.
using Prefetches = std::array<Region, 3>;

// This multiplies a tile by a panel, summing over the tile's channels.
struct TileProduct {
  const float* tile;
  Index tile_stride;  // The tile's blocks lie this many floats apart.
  Index tile_blocks;
  Index pixels;  // The tile and the result have room to round this up to Simd::tile_rows.
  const float* panel;
  Index panel_blocks;
  float* result;  // It is a tile too.
  Index result_stride;
  Prefetches prefetches;
};

// This computes a tile's part of the weight gradient: result[filter][channel] is the sum over
// pixels of dy[filter] * x[channel]. Both tiles must first go through Simd::pack_pixels.
struct TileCorrelation {
  const float* rows;  // This is the tile of dy, the output's gradient.
  Index rows_stride;
  Index rows_blocks;
  const float* columns;  // This is the tile of x, the input.
  Index columns_stride;
  Index columns_blocks;  // There are at most kPanelBlocks.
  Index steps;
  float* result;
  Index result_row;
  bool adds;
  Prefetches prefetches;
};

}  // namespace trainerd::inline kernels::cpu
