#pragma once

#include <vector>

#include "base/index.h"

namespace trainerd {

// The source positions that each target position is drawn from, along one axis. It is a triangle
// filter, widened when shrinking so that it does not alias: PyTorch's bilinear mode with
// antialias=True, and Pillow's.
struct Taps {
  // For the stretch from `start` to `start + extent` of a source of `length`.
  Taps(double start, double extent, Index length, Index targets, bool reversed = false);

  // The source positions that such a stretch needs.
  static Range reach(double start, double extent, Index length, Index targets);

  Index count;  // For each target. Some have weights of zero.
  std::vector<Index> first;
  std::vector<float> weights;
};

}  // namespace trainerd
