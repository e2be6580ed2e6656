#pragma once

#include <cmath>
#include <span>
#include <variant>

#include "base/index.h"

namespace trainerd {

// A tensor's logical shape. Its layout in memory is the back end's business.
struct Shape {
  Index n = 1;
  Index c = 1;
  Index h = 1;
  Index w = 1;

  Index pixels() const { return h * w; }
  Index sample_size() const { return c * h * w; }
  Index size() const { return n * c * h * w; }
  Shape with_samples(Index samples) const { return {samples, c, h, w}; }
  bool operator==(const Shape&) const = default;
};

// How a window slides along one axis.
struct Slide {
  Index size = 1;
  Index stride = 1;
  Index pad_before = 0;
  Index pad_after = 0;

  // Where the window of an output position starts. Negative in the padding.
  Index start(Index position) const { return position * stride - pad_before; }
  // The part of that window that lies inside an input of `length`.
  Range inside(Index position, Index length) const {
    return {std::max<Index>(start(position), 0), std::min(start(position) + size, length)};
  }
};

struct Window {
  Slide rows;
  Slide columns;

  Index cells() const { return rows.size * columns.size; }
};

// The `add` and `relu` members are set by fusion, never by a model.

// The weight is [filters][channels / groups][rows][columns].
struct Conv {
  Index filters = 0;
  Window window;
  Index groups = 1;
  bool bias = false;
  bool relu = false;
};

// The weight is [units][channels * rows * columns]. There is always a bias.
struct Dense {
  Index units = 0;
  bool relu = false;
};

struct BatchNorm {
  float epsilon = 1e-5F;
  bool learn_scale = true;
  bool add = false;  // A second input is added before the ReLU.
  bool relu = false;
};

// Padding never wins a maximum and never counts in an average. Of equal maxima the first wins.
struct Pool {
  enum class Kind { max, average };
  Kind kind = Kind::max;
  Window window;
  bool round_up = false;  // Keep a last window that overhangs the edge.
};

// Inverted dropout scales the survivors in training. The classic form scales at inference instead.
struct Dropout {
  float rate = 0.5F;
  bool inverted = true;
};

struct Relu {
  float ceiling = INFINITY;

  bool is_capped() const { return ceiling < INFINITY; }
};
struct Add {};
struct Concat {};  // Along the channels.
// Gives each sample's loss. Targets come with the slice.
struct SoftmaxCrossEntropy {};

using Op =
    std::variant<Conv, Dense, BatchNorm, Pool, Dropout, Relu, Add, Concat, SoftmaxCrossEntropy>;

// Throws BadInput when the op does not apply to such inputs.
Shape output_shape(const Op& op, std::span<const Shape> inputs);

// The lengths of an op's weight and bias. A batch norm's scale and offset count as those.
struct ParameterSizes {
  Index weight = 0;
  Index bias = 0;
};
ParameterSizes parameter_sizes(const Op& op, Shape input);

}  // namespace trainerd
