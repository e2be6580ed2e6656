#pragma once

#include <cstdint>

#include "kernels/cpu/blocked.h"
#include "kernels/cpu/conv/sweep.h"
#include "kernels/cpu/even_cut.h"
#include "kernels/cpu/product.h"
#include "kernels/kernel.h"
#include "kernels/update.h"

namespace trainerd::cpu {

// A bit for each lane of one pixel: whether a ReLU let it through.
using LaneMask = std::uint16_t;

// Two numbers for each lane, gathered over one plane.
struct PlaneSums {
  LaneValues first;
  LaneValues second;
};

// A batch norm's constants for one block of channels: y = (x - mean) * scale + offset.
struct NormBlock {
  LaneValues mean;
  LaneValues scale;
  LaneValues offset;
  LaneValues inverse_deviation;
  // Backward, with g the gradient after the ReLU: dx = scale * (g - drift - (x - mean) * tilt).
  LaneValues drift;
  LaneValues tilt;
};

struct PoolPlane {
  Window window;
  Shape input;
  Shape output;
};

// Our vector loops, compiled for one instruction set. Each runs on one thread, over one plane of
// `pixels` vectors or over `count` floats. The kernels decide who runs which.
struct Simd {
  const char* name;
  Index lanes;
  Index panel_vectors;  // How wide a product is at its best.

  void (*multiply)(const Product& product);
  // With no fused multiply-add, so that every instruction set gives the same bits.
  void (*multiply_unfused)(const Product& product);
  // products[i * row + j] is the dot product of a's row i and b's row j, of whole vectors.
  void (*dot_rows)(const float* a, Index a_rows, const float* b, Index b_rows, Index length,
                   float* products, Index row);
  // Of a square as wide as a vector.
  void (*transpose)(const float* from, Index from_row, float* to, Index to_row);
  Sweeps sweeps;

  // The mean, and the sum of squared distances from it.
  void (*moments)(const float* x, Index pixels, PlaneSums& sums);
  // `residual` and `mask` may be null.
  void (*normalize)(const NormBlock& norm, bool relu, const float* x, const float* residual,
                    Index pixels, float* y, LaneMask* mask);
  // Writes g, and sums g and g * (x - mean). With no `mask`, the ReLU's comes from x. `second` is
  // added to dy, unless it is null.
  void (*normalize_gather)(const NormBlock& norm, bool relu, const float* x, const LaneMask* mask,
                           const float* dy, const float* second, Index pixels, float* g,
                           PlaneSums& sums);
  void (*normalize_backward)(const NormBlock& norm, const float* x, const float* g, Index pixels,
                             float* dx);

  // These two work in place, and `mask` may be null. The second also sums dy.
  void (*bias_relu)(const LaneValues& bias, bool relu, float* y, Index pixels, LaneMask* mask);
  void (*bias_relu_backward)(const LaneMask* mask, float* dy, Index pixels, PlaneSums& sums);
  void (*relu)(float ceiling, const float* x, Index pixels, float* y);
  void (*relu_backward)(float ceiling, const float* y, const float* dy, Index pixels, float* dx);

  // `winners` holds the winning cell of each output's window. Forward, it may be null.
  void (*max_pool)(const PoolPlane& pool, const float* x, float* y, std::uint8_t* winners);
  void (*max_pool_backward)(const PoolPlane& pool, const float* dy, const std::uint8_t* winners,
                            float* dx);
  void (*average_pool)(const PoolPlane& pool, const float* x, float* y);
  void (*average_pool_backward)(const PoolPlane& pool, const float* dy, float* dx);

  void (*dropout)(const DropoutMask& mask, Shape shape, Index first_channel, const float* x,
                  float* y);

  // y = exp(x - shift)
  void (*exponentiate)(const float* x, float shift, Index count, float* y);
  void (*add)(const float* a, const float* b, Index count, float* sum);
  bool (*all_finite)(const float* x, Index count);
  void (*update)(const Update& update);
};

const Simd& best_simd();

}  // namespace trainerd::cpu
