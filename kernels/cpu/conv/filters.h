// Filters transforms a convolution's weights to Winograd's points, and their gradient back. It
// works on one *square* at a time: a block of filters by a block of channels.
#pragma once

#include "kernels/cpu/conv/tiles.h"

namespace trainerd::inline kernels::cpu {

class Filters {
 public:
  Filters(const Simd& simd, Index filters, Index channels, Transform down, Transform across)
      : simd_(simd), filters_(filters), channels_(channels), down_(down), across_(across) {}

  // In the forward pass the rows of `points` are all channels, and its blocks are these `blocks` of
  // filters. In the backward pass, filters and channels change places.
  void to_points(const float* weights, Direction direction, Range blocks,
                 const Points& points) const;
  // The first rows of `points` are that block of channels, and its blocks are those of filters.
  void from_points(const Points& points, Index channel_block, Range filter_blocks,
                   float* weights) const;

 private:
  // These copy between the weights and a square, which is [channel][tap][filter].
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

}  // namespace trainerd::inline kernels::cpu
