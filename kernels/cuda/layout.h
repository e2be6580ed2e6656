// This file defines how activations and weights lie in a GPU's memory.
#pragma once

#include "kernels/op.h"
#include "kernels/precision.h"
#include "kernels/weight_converter.h"

namespace trainerd::inline kernels::cuda {

// A thread works on a *pack* of this many channels: 16 bytes of a half type, and a byte of a mask.
constexpr int kLanes = 8;

// Activations are NHWC, with the channels padded to whole packs, which Tensor Cores want too. The
// padding holds zeros, and every kernel must keep it zero. A pixel of a sample is a *row*.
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

// cuDNN and cuBLASLt read a *working copy* of a layer's weights, as [filter][cell][channel] with
// filters and channels padded.
struct Filters : FilterShape {
  // A group of cuDNN's must fill whole packs, so it may hold this many neighbouring groups of the
  // layer's. They lie along its diagonal, with zeros around them.
  constexpr Index merged_groups() const {
    for (Index merged = 1; merged <= kLanes; merged *= 2) {
      const bool fills_packs =
          merged * channels / groups % kLanes == 0 && merged * count / groups % kLanes == 0;
      if (fills_packs && groups % merged == 0) return merged;
    }
    return groups;
  }
  constexpr Nhwc working_copy() const {
    const Index copy_cells = ceil_div(cells / columns, fold) * ceil_div(columns, fold);
    return {{round_up(count, kLanes), channels / groups * merged_groups() * fold * fold, copy_cells,
             1}};
  }
};

}  // namespace trainerd::inline kernels::cuda
