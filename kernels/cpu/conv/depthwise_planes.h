// DepthwisePlanes does a depthwise convolution's arithmetic for one plane. It works on padded
// copies of the input and of the output's gradient, so that its inner loops need no test for the
// edges.
#pragma once

#include <vector>

#include "kernels/cpu/kernels.h"

namespace trainerd::inline kernels::cpu {

// A padded plane lies in a thread's scratch, in fp32, with margins of zeros around its interior.
struct PaddedPlane {
  SpacedRows rows;
  Index interior;  // These two count floats.
  Index size;

  void clear_margins(Index lanes, float* padded) const;
  void fill(const Simd& simd, const float* plane, float* padded) const;
};

class DepthwisePlanes {
 public:
  DepthwisePlanes(const Window& window, const Setup& setup);

  const PaddedPlane& input() const { return input_; }
  const PaddedPlane& gradient() const { return gradient_; }
  // A block's filters take a vector for each tap.
  Index filter_floats() const { return std::ssize(offsets_) * simd_.lanes; }

  void load_filters(const float* canonical, Range channels, float* filters) const;
  void forward(const float* padded_input, const float* filters, float* output) const;

  void load_backward_filters(const float* canonical, Range channels, float* filters) const;
  // `writer` is the table of loops for the result's precision: fp32 for a scratch plane, or the
  // run's precision for a tensor. `row_step` is the result's row stride, in floats.
  void input_gradient(const float* padded_gradient, const float* filters, const Simd& writer,
                      Index row_step, float* result) const;
  void weight_gradient(const float* padded_input, const float* padded_gradient,
                       float* filters) const;
  void store_filters(const float* filters, Range channels, float* canonical) const;

 private:
  // With a stride, each tap reaches only some input pixels. Those with the same taps form a phase.
  struct Phase {
    Index row;
    Index column;
    Range taps;  // It indexes `phase_taps_` and `phase_offsets_`.
  };

  DepthwiseSweep forward_sweep(Index result_row_step) const;

  const Simd& simd_;
  Window window_;
  Shape input_shape_;
  Shape output_shape_;
  PaddedPlane input_;
  PaddedPlane gradient_;
  std::vector<Index> offsets_;
  std::vector<Phase> phases_;
  std::vector<Index> phase_taps_;
  std::vector<Index> phase_offsets_;
};

}  // namespace trainerd::inline kernels::cpu
