// The kernels that apply or differentiate a batch norm share this arithmetic. They read the *norms*
// that a NormLayer has saved: for each channel, output = (input - mean) * gain + offset.
#pragma once

#include "kernels/cuda/own/column_sums.cuh"
#include "kernels/cuda/own/norm_layer.h"

namespace trainerd::inline kernels::cuda {

inline In<float> norms_in(const NormLayer& layer, const Operands& io) {
  return {layer.saved(io, NormPart::mean), kNormParts * layer.tensor.channels()};
}

__device__ inline unsigned norm_index(Index norm_floats, NormPart part, unsigned channel) {
  return static_cast<unsigned>(part) * (static_cast<unsigned>(norm_floats) / kNormParts) + channel;
}

__device__ inline Lanes load_norm(In<float> norms, NormPart part, unsigned column) {
  const float& first = norms[norm_index(norms.size, part, column * kLanes)];
  return load(reinterpret_cast<const Pack<float>&>(first));
}

// This holds a column's norms in registers.
struct ColumnNorm {
  Lanes mean, gain, offset;

  __device__ static ColumnNorm of(In<float> norms, unsigned column) {
    return {load_norm(norms, NormPart::mean, column), load_norm(norms, NormPart::gain, column),
            load_norm(norms, NormPart::offset, column)};
  }
  __device__ float apply(const Lanes& x, int lane) const {
    return fmaf(x[lane] - mean[lane], gain[lane], offset[lane]);
  }
};

// A ReLU saves a bit for each lane, which says whether its gradient passes.
constexpr std::uint8_t kAllPass = 0xFF;

__device__ inline Lanes masked(Lanes gradient, unsigned mask) {
  FOR_EACH_LANE gradient[lane] = (mask >> lane & 1) != 0 ? gradient[lane] : 0;
  return gradient;
}

// This Finish takes the sums of the gradient, and of the gradient times (input - mean).
struct NormGradients {
  using HoldsViews = void;

  In<float> norms;
  Out<float> weight_gradient, bias_gradient;

  static NormGradients of(const NormLayer& layer, const Operands& io) {
    const Index channels = layer.tensor.shape.c;
    return {norms_in(layer, io),
            {layer.weight_gradient(io), channels},
            {layer.bias_gradient(io), channels}};
  }
  __device__ void operator()(unsigned channel, const float (&totals)[2]) const {
    if (channel >= bias_gradient.size) return;
    bias_gradient[channel] = totals[0];
    weight_gradient[channel] =
        totals[1] * norms[norm_index(norms.size, NormPart::inverse_stddev, channel)];
  }
};

// The input's gradient is (the output's - shift - (input - mean) * slope) * gain.
struct ColumnCorrection {
  ColumnNorm norm;
  Lanes shift, slope;

  __device__ Lanes apply(const Lanes& x, Lanes g) const {
    FOR_EACH_LANE {
      g[lane] =
          fmaf(norm.mean[lane] - x[lane], slope[lane], g[lane] - shift[lane]) * norm.gain[lane];
    }
    return g;
  }
};

// The corrections follow from the gradients of the batch norm's parameters.
struct Corrections {
  using HoldsViews = void;

  In<float> norms, weight_gradient, bias_gradient;
  float row_share;

  static Corrections of(const NormLayer& layer, const Operands& io) {
    const Index channels = layer.tensor.shape.c;
    return {norms_in(layer, io),
            {layer.weight_gradient(io), channels},
            {layer.bias_gradient(io), channels},
            1 / static_cast<float>(layer.tensor.rows())};
  }
  __device__ ColumnCorrection of_column(unsigned column) const {
    ColumnCorrection correction{ColumnNorm::of(norms, column), load_channels(bias_gradient, column),
                                load_channels(weight_gradient, column)};
    const Lanes inverse_stddev = load_norm(norms, NormPart::inverse_stddev, column);
    FOR_EACH_LANE {
      correction.shift[lane] *= row_share;
      correction.slope[lane] *= inverse_stddev[lane] * row_share;
    }
    return correction;
  }
};

}  // namespace trainerd::inline kernels::cuda
