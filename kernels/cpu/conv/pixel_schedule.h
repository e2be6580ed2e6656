// A PixelSchedule divides the pixels of a 1x1 convolution into chunks, which threads take, and each
// chunk into tiles, which fit the cache. Both are cut at multiples of Simd::tile_rows.
#pragma once

#include "kernels/cpu/kernels.h"

namespace trainerd::inline kernels::cpu {

class PixelSchedule {
 public:
  PixelSchedule(const Simd& simd, Index pixels, Index chunks, Index tile_pixels)
      : pixels_(pixels),
        group_(simd.tile_rows),
        tile_groups_(tile_pixels / group_),
        chunks_(ceil_div(pixels, group_), chunks) {}

  Index chunks() const { return chunks_.count(); }
  Index longest_tile() const { return std::min(tile_groups_, chunks_.longest()) * group_; }

  // This calls visit(a tile's pixels, the next tile's, whether it is the first).
  template <class Visit>
  void for_each_tile(Index chunk, const Visit& visit) const {
    const Range groups = chunks_[chunk];
    const EvenSplit tiles(groups.size(), ceil_div(groups.size(), tile_groups_));
    const auto pixels_of = [&](Index tile) {
      if (tile == tiles.count()) return Range();
      return Range{(groups.begin + tiles[tile].begin) * group_,
                   std::min((groups.begin + tiles[tile].end) * group_, pixels_)};
    };
    for (Index tile = 0; tile < tiles.count(); ++tile)
      visit(pixels_of(tile), pixels_of(tile + 1), tile == 0);
  }

 private:
  Index pixels_;
  Index group_;
  Index tile_groups_;
  EvenSplit chunks_;
};

// While a thread multiplies by each panel, it prefetches this part of its next tile.
inline Range part_of(Index blocks, Index part, Index parts) {
  return {blocks * part / parts, blocks * (part + 1) / parts};
}

}  // namespace trainerd::inline kernels::cpu
