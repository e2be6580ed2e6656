#pragma once

#include <cstdint>

#include "kernels/cpu/blocked.h"
#include "kernels/kernel.h"
#include "kernels/update.h"

namespace trainerd::cpu {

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

  // The mean, and the sum of squared distances from it.
  void (*moments)(const float* x, Index pixels, PlaneSums& sums);
  // `residual` may be null.
  void (*normalize)(const NormBlock& norm, bool relu, const float* x, const float* residual,
                    Index pixels, float* y);
  // Writes g, and sums g and g * (x - mean). The ReLU's mask comes from y or, if null, from x.
  void (*normalize_gather)(const NormBlock& norm, bool relu, const float* x, const float* y,
                           const float* dy, Index pixels, float* g, PlaneSums& sums);
  void (*normalize_backward)(const NormBlock& norm, const float* x, const float* g, Index pixels,
                             float* dx);

  void (*bias_relu)(const LaneValues& bias, bool relu, const float* x, Index pixels, float* y);
  // Writes dx = dy where y is positive, and sums it. With no y it only sums dy.
  void (*bias_relu_backward)(const float* y, const float* dy, Index pixels, float* dx,
                             PlaneSums& sums);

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
