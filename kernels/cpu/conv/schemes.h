// This file derives the matrices of Winograd's minimal filtering at compile time. Along one axis, a
// tile of outputs is
//
//   output * ((filter * taps) . (input * inputs))
//
// which takes one multiplication for each interpolation *point*. The two axes of a window nest, and
// over many channels each pair of points becomes a matrix product.
#pragma once

#include <array>

#include "base/index.h"

namespace trainerd::inline kernels::cpu {

constexpr int kMaxTerms = 10;

struct SmallMatrix {
  int rows = 0;
  int columns = 0;
  std::array<std::array<double, kMaxTerms>, kMaxTerms> at{};

  constexpr SmallMatrix transposed() const {
    SmallMatrix turned{columns, rows};
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < columns; ++j) turned.at[j][i] = at[i][j];
    }
    return turned;
  }
};

struct Algorithm {
  SmallMatrix input;   // [points][inputs]
  SmallMatrix filter;  // [points][taps]
  SmallMatrix output;  // [outputs][points]
};

// A scheme is Winograd's F(outputs, taps), for a window that moves by `stride`.
struct Scheme {
  int outputs;
  int taps;
  int stride = 1;
};

constexpr auto kSchemes = std::to_array<Scheme>(
    {{1, 1}, {2, 3}, {4, 3}, {2, 5}, {4, 5}, {4, 7}, {1, 1, 2}, {2, 3, 2}, {4, 3, 2}});

// The polynomials are evaluated at these points and at infinity. Floats hold their powers exactly,
// and they round about half as much as the customary 0, 1, -1, 2 and -2.
constexpr std::array<double, kMaxTerms> finite_points(int points) {
  if (points <= 5) return {0, 1, -1, 0.5};
  if (points == 6) return {0, 0.625, -0.625, 1.5, -1.5};
  if (points == 8) return {0, 1, -1, 2, -2, 0.5, -0.5};
  return {0, 0.375, -0.375, 0.75, -0.75, 1.25, -1.25, 2.5, -2.5};
}

// This is the Toom-Cook construction, for a stride of one.
constexpr Algorithm toom_cook(int outputs, int taps) {
  const int points = outputs + taps - 1;
  const int infinity = points - 1;
  Algorithm made{{points, points}, {points, taps}, {outputs, points}};
  if (taps == 1) {
    for (int i = 0; i < points; ++i)
      made.input.at[i][i] = made.output.at[i][i] = made.filter.at[i][0] = 1;
    return made;
  }
  const std::array<double, kMaxTerms> places = finite_points(points);
  for (int point = 0; point < points; ++point) {
    // This row gets the coefficients of the polynomial that is zero at all other finite points.
    std::array<double, kMaxTerms>& polynomial = made.input.at[point] = {1};
    double value = 1;
    for (int other = 0; other < infinity; ++other) {
      if (other == point) continue;
      for (int i = infinity; i >= 0; --i) {
        polynomial[i] = (i > 0 ? polynomial[i - 1] : 0) - places[other] * polynomial[i];
      }
      value *= places[point] - places[other];
    }
    double power = 1;
    for (int i = 0; point < infinity && i < std::max(outputs, taps); ++i, power *= places[point]) {
      if (i < outputs) made.output.at[i][point] = power;
      if (i < taps) made.filter.at[point][i] = power / value;
    }
  }
  made.output.at[outputs - 1][infinity] = made.filter.at[infinity][taps - 1] = 1;
  return made;
}

enum class Direction { forward, backward_data, backward_weights };

// In the backward pass, the gradients of this many outputs reach each input.
constexpr int reach_of(Scheme scheme) { return (scheme.taps + scheme.stride - 1) / scheme.stride; }

// A stride splits the taps into phases, and each phase is a filter with a stride of one. Forward,
// the phases read alternate inputs and add up. Backward they are flipped, and write alternately.
constexpr Algorithm algorithm_of(Scheme scheme, Direction direction) {
  const auto [outputs, taps, stride] = scheme;
  const bool is_forward = direction == Direction::forward;
  Algorithm all{{0, is_forward ? (outputs - 1) * stride + taps : outputs + reach_of(scheme) - 1},
                {0, taps},
                {is_forward ? outputs : outputs * stride, 0}};
  int point = 0;
  for (int phase = 0; phase < std::min(stride, taps); ++phase) {
    const int own_taps = (taps - phase + stride - 1) / stride;
    const Algorithm one = toom_cook(outputs, own_taps);
    for (int own = 0; own < one.input.rows; ++own, ++point) {
      for (int i = 0; i < one.input.columns; ++i) {
        const int input = is_forward ? i * stride + phase : i + reach_of(scheme) - own_taps;
        all.input.at[point][input] = one.input.at[own][i];
      }
      for (int i = 0; i < own_taps; ++i) {
        const int tap = (is_forward ? i : own_taps - 1 - i) * stride + phase;
        all.filter.at[point][tap] = one.filter.at[own][i];
      }
      for (int i = 0; i < outputs; ++i) {
        all.output.at[is_forward ? i : i * stride + phase][point] = one.output.at[i][own];
      }
    }
  }
  all.input.rows = all.filter.rows = all.output.columns = point;
  return all;
}

// A training step applies these matrices of a scheme. The weight gradient is the forward algorithm
// with the roles of its filter and its output exchanged.
enum class Stage {
  input,
  filter,
  output,
  backward_input,
  backward_filter,
  backward_output,
  output_gradient,
  filter_gradient,
};
constexpr int kStages = 8;

// These stages begin or end at an activation tensor or its gradient.
constexpr bool reads_tensor(Stage stage) {
  return stage == Stage::input || stage == Stage::backward_input || stage == Stage::output_gradient;
}
constexpr bool writes_tensor(Stage stage) {
  return stage == Stage::output || stage == Stage::backward_output;
}

constexpr SmallMatrix matrix_of(Scheme scheme, Stage stage) {
  const Algorithm forward = algorithm_of(scheme, Direction::forward);
  const Algorithm backward = algorithm_of(scheme, Direction::backward_data);
  return std::array{forward.input,
                    forward.filter,
                    forward.output,
                    backward.input,
                    backward.filter,
                    backward.output,
                    forward.output.transposed(),
                    forward.filter.transposed()}[static_cast<int>(stage)];
}

// A sweep applies one of Winograd's matrices to vectors, `count` times along each of `lines` lines.
// The first application reads term j at from[j], and writes result i at to[i].
struct Sweep {
  std::array<const float*, kMaxTerms> from;
  std::array<float*, kMaxTerms> to;
  Index count;
  Index from_step;
  Index to_step;
  Index lines = 1;
  Index from_line = 0;
  Index to_line = 0;
  // The next sweep reads and writes this many floats on, which is prefetched meanwhile.
  Index next_from = 0;
  Index next_to = 0;
};

// The table has a function for each stage of each scheme.
using Sweeps = std::array<void (*)(const Sweep&), kSchemes.size() * kStages>;

template <class Float>
std::array<Float*, kMaxTerms> terms_at(Float* first, Index stride) {
  std::array<Float*, kMaxTerms> terms;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (int i = 0; i < kMaxTerms; ++i) terms[i] = first + i * stride;
  return terms;
}

// A transform is one stage of one scheme, in one instruction set.
struct Transform {
  Transform(const Sweeps& sweeps, Index scheme, Stage stage)
      : run(sweeps[scheme * kStages + static_cast<int>(stage)]) {
    const SmallMatrix matrix = matrix_of(kSchemes[scheme], stage);
    reads = matrix.columns;
    writes = matrix.rows;
  }

  void (*run)(const Sweep&);
  Index reads;
  Index writes;
};

}  // namespace trainerd::inline kernels::cpu
