#include "kernels/cpu/conv/depthwise_planes.h"

#include <algorithm>

namespace trainerd::inline kernels::cpu {
namespace {

struct Margins {
  Index before;
  Index after;
};

PaddedPlane padded_plane(Shape shape, Margins down, Margins across, Index lanes) {
  const Index row = (across.before + shape.w + across.after) * lanes;
  return {{shape.h, shape.w, row},
          down.before * row + across.before * lanes,
          (down.before + shape.h + down.after) * row};
}

Margins input_margins(const WindowAxis& axis) { return {axis.pad_before, axis.pad_after}; }

// Through tap k, input i gets the gradient of output (i + pad - k * dilation) / stride.
Margins gradient_margins(const WindowAxis& axis, Index inputs, Index outputs) {
  return {std::max<Index>(axis.span() - 1 - axis.pad_before, 0) / axis.stride,
          std::max<Index>((inputs - 1 + axis.pad_before) / axis.stride - (outputs - 1), 0)};
}

// This is that output for the first input of a phase, if the tap reaches the phase at all.
std::optional<Index> output_of_tap(const WindowAxis& axis, Index phase, Index tap) {
  const Index place = phase + axis.pad_before - tap * axis.dilation;
  return place % axis.stride == 0 ? std::optional(place / axis.stride) : std::nullopt;
}

}  // namespace

void PaddedPlane::clear_margins(Index lanes, float* padded) const {
  Index end_of_row = 0;
  for (Index row = 0; row < rows.count; ++row) {
    const Index start = interior + row * rows.step;
    std::fill(padded + end_of_row, padded + start, 0.0F);
    end_of_row = start + rows.pixels * lanes;
  }
  std::fill(padded + end_of_row, padded + size, 0.0F);
}

void PaddedPlane::fill(const Simd& simd, const float* plane, float* padded) const {
  for (Index row = 0; row < rows.count; ++row) {
    simd.widen(plane + row * rows.pixels * simd.pitch, simd.pitch, rows.pixels,
               padded + interior + row * rows.step, simd.lanes);
  }
}

DepthwisePlanes::DepthwisePlanes(const Window& window, const Setup& setup)
    : simd_(setup.simd),
      window_(window),
      input_shape_(setup.spec.inputs[0]),
      output_shape_(setup.spec.output),
      input_(padded_plane(input_shape_, input_margins(window.rows), input_margins(window.columns),
                          simd_.lanes)),
      gradient_(padded_plane(
          output_shape_, gradient_margins(window.rows, input_shape_.h, output_shape_.h),
          gradient_margins(window.columns, input_shape_.w, output_shape_.w), simd_.lanes)) {
  const auto& [down, across] = window;
  for (Index tap = 0; tap < window.cells(); ++tap) {
    offsets_.push_back(tap / across.size * down.dilation * input_.rows.step +
                       tap % across.size * across.dilation * simd_.lanes);
  }
  for (Index row = 0; row < std::min(down.stride, input_shape_.h); ++row) {
    for (Index column = 0; column < std::min(across.stride, input_shape_.w); ++column) {
      const Index first = std::ssize(phase_taps_);
      for (Index tap = 0; tap < window.cells(); ++tap) {
        const std::optional<Index> y = output_of_tap(down, row, tap / across.size);
        const std::optional<Index> x = output_of_tap(across, column, tap % across.size);
        if (!y || !x) continue;
        phase_taps_.push_back(tap);
        phase_offsets_.push_back(*y * gradient_.rows.step + *x * simd_.lanes);
      }
      phases_.push_back({row, column, {first, std::ssize(phase_taps_)}});
    }
  }
}

void DepthwisePlanes::load_filters(const float* canonical, Range channels, float* filters) const {
  const Index taps = window_.cells();
  std::fill_n(filters, filter_floats(), 0.0F);
  for (Index lane = 0; lane < channels.size(); ++lane) {
    for (Index tap = 0; tap < taps; ++tap)
      filters[tap * simd_.lanes + lane] = canonical[(channels.begin + lane) * taps + tap];
  }
}

void DepthwisePlanes::load_backward_filters(const float* canonical, Range channels,
                                            float* filters) const {
  std::fill_n(filters, filter_floats(), 0.0F);
  for (Index lane = 0; lane < channels.size(); ++lane) {
    const float* own = canonical + (channels.begin + lane) * window_.cells();
    for (Index i = 0; i < std::ssize(phase_taps_); ++i)
      filters[i * simd_.lanes + lane] = own[phase_taps_[i]];
  }
}

void DepthwisePlanes::store_filters(const float* filters, Range channels, float* canonical) const {
  const Index taps = window_.cells();
  for (Index lane = 0; lane < channels.size(); ++lane) {
    for (Index tap = 0; tap < taps; ++tap)
      canonical[(channels.begin + lane) * taps + tap] = filters[tap * simd_.lanes + lane];
  }
}

DepthwiseSweep DepthwisePlanes::forward_sweep(Index result_row_step) const {
  return {.rows = output_shape_.h,
          .columns = output_shape_.w,
          .row_step = window_.rows.stride * input_.rows.step,
          .column_step = window_.columns.stride * simd_.lanes,
          .result_row_step = result_row_step,
          .result_column_step = simd_.pitch,
          .taps = std::ssize(offsets_),
          .offsets = offsets_.data()};
}

void DepthwisePlanes::forward(const float* padded_input, const float* filters,
                              float* output) const {
  simd_.depthwise(forward_sweep(output_shape_.w * simd_.pitch), padded_input, filters, output);
}

void DepthwisePlanes::weight_gradient(const float* padded_input, const float* padded_gradient,
                                      float* filters) const {
  simd_.depthwise_weight_gradient(forward_sweep(gradient_.rows.step), padded_input,
                                  padded_gradient + gradient_.interior, filters);
}

void DepthwisePlanes::input_gradient(const float* padded_gradient, const float* filters,
                                     const Simd& writer, Index row_step, float* result) const {
  const Index lanes = simd_.lanes;
  for (const Phase& phase : phases_) {
    writer.depthwise({.rows = ceil_div(input_shape_.h - phase.row, window_.rows.stride),
                      .columns = ceil_div(input_shape_.w - phase.column, window_.columns.stride),
                      .row_step = gradient_.rows.step,
                      .column_step = lanes,
                      .result_row_step = window_.rows.stride * row_step,
                      .result_column_step = window_.columns.stride * writer.pitch,
                      .taps = phase.taps.size(),
                      .offsets = phase_offsets_.data() + phase.taps.begin},
                     padded_gradient + gradient_.interior, filters + phase.taps.begin * lanes,
                     result + phase.row * row_step + phase.column * writer.pitch);
  }
}

}  // namespace trainerd::inline kernels::cpu
