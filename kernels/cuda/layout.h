#pragma once

#include "kernels/op.h"
#include "kernels/precision.h"

namespace trainerd::cuda {

// A thread works on a *pack* of this many channels: 16 bytes of a half type, and a byte of a mask.
constexpr int kLanes = 8;

// The GPU's layout: NHWC, with the channels padded to whole packs, as Tensor Cores want them too.
// The padding holds zeros, and every kernel must leave it so. A pixel of a sample is a *row*.
struct Nhwc {
  Shape shape;

  constexpr Index channels() const { return round_up(shape.c, kLanes); }
  constexpr Index row_packs() const { return channels() / kLanes; }
  constexpr Index rows() const { return shape.n * shape.h * shape.w; }
  constexpr Index packs() const { return rows() * row_packs(); }
  constexpr Index bytes(Precision precision) const {
    return packs() * kLanes * value_bytes(precision);
  }
  constexpr Shape padded() const { return {shape.n, channels(), shape.h, shape.w}; }
};

// A convolution's or dense layer's weights. Their working copy is [filter][cell][channel], padded
// in filters and channels. Groups lie along its diagonal, with zeros around them.
struct Filters {
  Index count = 0;
  Index channels = 0;  // Of all groups.
  Index cells = 1;
  Index groups = 1;

  constexpr Index canonical_size() const { return count * channels / groups * cells; }
  constexpr Nhwc working_copy() const { return {{round_up(count, kLanes), channels, cells, 1}}; }
};

}  // namespace trainerd::cuda
