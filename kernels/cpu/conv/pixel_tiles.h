// PixelTiles copies between a tensor and the tiles of a 1x1 convolution (see tile_product.h). It
// numbers the pixels that the convolution reads or writes, one sample after another, so that a tile
// may span samples and small images fill whole tiles.
#pragma once

#include "kernels/cpu/kernels.h"

namespace trainerd::inline kernels::cpu {

// A Tile is a thread's scratch copy of a range of pixels, laid out as [block][pixel][lanes].
struct Tile {
  float* data;
  Index stride;

  // The extra vector spreads the blocks over all of a cache's sets.
  static Index stride_for(Index pixels, Index pitch) { return pixels * pitch + kMaxLanes; }
  float* block(Index index) const { return data + index * stride; }
};

class PixelTiles {
 public:
  // These pixels of one sample lie at even steps in the tensor.
  struct Run {
    Index sample;
    Range pixels;
    Index place;   // The run starts at this pixel of the tile.
    Index offset;  // It starts at this offset in the tensor, for the first block.
  };

  // A strided convolution reads only some pixels of `tensor`. `picked` is its output's shape.
  PixelTiles(const Simd& simd, Shape tensor, const Window& window, Shape picked);

  const Blocked& tensor() const { return tensor_; }
  Index count() const { return picked_.n * picked_.pixels(); }
  bool skips_pixels() const { return picked_.pixels() < tensor_.shape.pixels(); }

  template <class Visit>
  void for_each_run(Range pixels, const Visit& visit) const {
    for (Index first = pixels.begin; first < pixels.end;) {
      const Run run = run_at(first, pixels);
      visit(run);
      first += run.pixels.size();
    }
  }

  // This copies part of the tensor into a tile, whose first block is the first of `blocks`. The
  // pixels are followed by zeros, up to a whole group of rows.
  void gather(const float* tensor, Range pixels, Range blocks, Tile tile) const;
  // This returns a view of the tensor itself if that part already has a tile's layout, which saves
  // a copy. It has in fp32, for whole groups of rows within one sample.
  std::optional<Tile> view(const float* tensor, Range pixels, Range blocks) const;
  // This writes a tile of fp32 results into the tensor, in the tensor's precision.
  void scatter(Tile tile, Range pixels, Range blocks, float* tensor) const;
  // This is the memory of the longest run that is worth prefetching.
  Region region(const float* tensor, Range pixels, Range blocks) const;

 private:
  Run run_at(Index first, Range pixels) const;

  const Simd& simd_;
  Blocked tensor_;
  Shape picked_;
  Index row_step_;
  Index pixel_step_;
};

}  // namespace trainerd::inline kernels::cpu
