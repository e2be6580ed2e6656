#pragma once

#include "kernels/cpu/conv/tiles.h"

namespace trainerd::cpu {

// Between a convolution's canonical weights and their points, one square of a block of filters by a
// block of channels at a time.
class Filters {
 public:
  Filters(const Simd& simd, Index filters, Index channels, Transform down, Transform across)
      : simd_(simd), filters_(filters), channels_(channels), down_(down), across_(across) {}

  // Forward, the points' rows are all channels, and their blocks are these `blocks` of filters.
  // Backward it is the other way round.
  void to_points(const float* weights, Sense sense, Range blocks, const Points& points) const;
  // The points' first rows are that block of channels, and their blocks are those of filters.
  void from_points(const Points& points, Index channel_block, Range filter_blocks,
                   float* weights) const;

 private:
  // Between the weights and a square, as [channel][tap][filter].
  void load(const float* weights, Index filter_block, Index channel_block, Index taps,
            float* square) const;
  void store(const float* square, Index filter_block, Index channel_block, Index taps,
             float* weights) const;

  const Simd& simd_;
  Index filters_;
  Index channels_;
  Transform down_;
  Transform across_;
};

}  // namespace trainerd::cpu
