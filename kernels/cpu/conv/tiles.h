// Tiles transforms an activation tensor to Winograd's points and back, tile by tile.
#pragma once

#include "kernels/cpu/epilogue.h"

namespace trainerd::inline kernels::cpu {

// Each point has a matrix, as [point][block][row][lanes]. A row is a tile, or a filter's channel.
struct Points {
  Index points;
  Index blocks;
  Index rows;
  Index lanes;
  float* data = nullptr;

  // Strides that are odd in vectors spread over all of a cache's sets.
  Index block_stride() const { return (rows | 1) * lanes; }
  Index point_stride() const { return (blocks * (rows | 1) | 1) * lanes; }
  Index bytes() const { return points * point_stride() * kFloatBytes; }

  float* at(Index point, Index block, Index row = 0) const {
    return data + point * point_stride() + block * block_stride() + row * lanes;
  }
  Points placed(std::byte* memory) const {
    return {points, blocks, rows, lanes, floats_at(memory)};
  }

  // These two prepare the first blocks and rows, in place, for a product in `simd`'s precision. The
  // first suits one that sums over the lanes, and the second one that sums over the rows.
  void narrow(const Simd& simd, Index used_blocks, Index used_rows) const;
  void pack_rows(const Simd& simd, Index used_blocks, Index used_rows) const;
};

// Along one axis of a tensor, tiles may overlap and may overhang the edges.
struct TileAxis {
  Transform transform;
  Index tiles;
  Index step;
  Index origin;
};

// Tiles are numbered row by row, one sample after another.
class Tiles {
 public:
  Tiles(const Blocked& tensor, TileAxis down, TileAxis across)
      : tensor_(tensor), down_(down), across_(across) {}

  Index count() const { return tensor_.shape.n * down_.tiles * across_.tiles; }
  Index blocks() const { return tensor_.blocks(); }

  // The first of `tiles` and of `blocks` is at the first row and block of the points.
  void to_points(const float* tensor, Range tiles, Range blocks, const Points& points) const;
  // With an epilogue, `tensor` is the output of `io`.
  void from_points(const Points& points, Range tiles, Range blocks, float* tensor,
                   const Epilogue* epilogue, const Operands& io) const;

 private:
  struct Strip;
  Strip strip_at(Index tile, Index end, Index span) const;
  Index distance_after(const Strip& strip, Index block, Range blocks) const;

  Blocked tensor_;
  TileAxis down_;
  TileAxis across_;
};

}  // namespace trainerd::inline kernels::cpu
