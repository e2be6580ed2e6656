// This file defines the shapes of values, and the windows that convolutions and pools slide over
// them.
#pragma once

#include <algorithm>

#include "base/index.h"

namespace trainerd::inline kernels {

// Every value has these four dimensions, and each back end chooses its own layout in memory.
//
//   an image,    [n, c, h, w] in PyTorch    is {n, c, h, w}
//   a sequence,  [n, tokens, c] in PyTorch  is {n, c, tokens, 1}
//   a vector,    [n, c] in PyTorch          is {n, c, 1, 1}
//
// So a token is a pixel, and an op that works on each token's channels also serves ConvNeXt's
// images, with no permutation. An element's *logical index* is its offset in NCHW order.
struct Shape {
  Index n = 1;
  Index c = 1;
  Index h = 1;
  Index w = 1;

  Index pixels() const { return h * w; }
  Index sample_size() const { return c * h * w; }
  Index size() const { return n * c * h * w; }
  Shape with_samples(Index samples) const { return {samples, c, h, w}; }
  Shape with_channels(Index channels) const { return {n, channels, h, w}; }
  bool operator==(const Shape&) const = default;
};

// These are the axes of one sample. A sequence's tokens are its rows.
enum class SampleAxis { channels, rows, columns };

// This is the kernel size, stride, padding and dilation of a convolution or a pool along one axis.
struct WindowAxis {
  Index size = 1;
  Index stride = 1;
  Index pad_before = 0;
  Index pad_after = 0;
  Index dilation = 1;  // Only a convolution may have another value.

  // A window spans this many input positions.
  Index span() const { return (size - 1) * dilation + 1; }
  // An output position's window starts at this input position, which is negative in the padding.
  Index start(Index position) const { return position * stride - pad_before; }
  // This is the part of that window's span that lies inside an input of `length`.
  Range inside(Index position, Index length) const {
    return {std::max<Index>(start(position), 0), std::min(start(position) + span(), length)};
  }
};

struct Window {
  WindowAxis rows;
  WindowAxis columns;

  Index cells() const { return rows.size * columns.size; }
  bool is_dilated() const { return rows.dilation > 1 || columns.dilation > 1; }
  // Each output pixel of such a window reads only the input pixel at the same place.
  bool is_pointwise() const {
    return cells() * rows.stride * columns.stride == 1 &&
           rows.pad_before + rows.pad_after + columns.pad_before + columns.pad_after == 0;
  }
};

}  // namespace trainerd::inline kernels
