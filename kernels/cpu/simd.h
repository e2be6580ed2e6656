// Simd is the table of our vector loops, compiled for one instruction set and one precision. Each
// loop runs on one thread, over one plane of `pixels` vectors or over `count` floats. Planes are
// stored in the table's precision, unless a comment says that they are fp32. All arithmetic is in
// fp32, except that a table for bf16 multiplies matrices in bf16 where it says so.
#pragma once

#include <cstdint>

#include "kernels/cpu/blocked.h"
#include "kernels/cpu/conv/schemes.h"
#include "kernels/cpu/gemm.h"
#include "kernels/cpu/partition.h"
#include "kernels/cpu/tile_product.h"
#include "kernels/kernel.h"
#include "kernels/precision.h"
#include "kernels/update.h"

namespace trainerd::inline kernels::cpu {

// Each lane of a pixel has one bit, which says whether a ReLU let it through.
using LaneMask = std::uint16_t;

// A reduction over one plane gives two numbers for each lane.
struct PlaneSums {
  LaneValues first;
  LaneValues second;
};

// For one block of channels, a batch norm computes y = (x - mean) * scale + offset.
struct NormBlock {
  LaneValues mean;
  LaneValues scale;
  LaneValues offset;
  LaneValues inverse_stddev;
  // With g the gradient after the ReLU, dx = scale * (g - shift - (x - mean) * slope).
  LaneValues shift;
  LaneValues slope;
};

// A batch norm applies this to its result. `ceiling` belongs to the ReLU.
struct NormActivation {
  std::optional<Activation::Kind> kind;
  bool relu;
  float ceiling;
};

// These rows of a plane start `step` floats apart, as they do inside a padded copy.
struct SpacedRows {
  Index count;
  Index pixels;
  Index step;
};

struct PoolPlane {
  Window window;
  Shape input;
  Shape output;
};

// A layer norm works on up to this many tokens of a sample at a time.
constexpr Index kTileTokens = 64;

struct TokenTile {
  Index tokens;
  Index channels;
  Index plane;  // Blocks of channels lie this many floats apart.
};

struct TokenMoments {
  float mean;
  float inverse_stddev;
};

// This describes a filter's walk over a padded plane. Steps and offsets count floats.
struct DepthwiseSweep {
  Index rows;
  Index columns;
  Index row_step;
  Index column_step;
  Index result_row_step;
  Index result_column_step;
  Index taps;
  const Index* offsets;  // Each tap of the filter has one.
};

struct Simd {
  const char* name;
  Index lanes;
  Index pitch;          // See Blocked.
  Index panel_vectors;  // A Gemm is fastest when it is this many vectors wide.
  Index tile_rows;      // A TileProduct takes its rows in groups of this many.
  const Simd* fp32;     // This table has the same loops for planes in fp32.

  Blocked blocked(Shape shape) const { return {shape, lanes, pitch}; }
  // This is 1 in fp32 and 2 in bf16, where two values fit the 32 bits of a float.
  Index values_per_float() const { return lanes / pitch; }

  // Each of these three is a strided copy of `count` vectors, with strides in floats. `widen` also
  // converts from the tensors' precision to fp32, and `narrow` converts back.
  void (*copy_vectors)(const float* from, Index from_step, Index count, float* to, Index to_step);
  void (*widen)(const float* from, Index from_step, Index count, float* to, Index to_step);
  void (*narrow)(const float* from, Index from_step, Index count, float* to, Index to_step);

  // The operands of this product are fp32.
  void (*multiply)(const Gemm& product);
  // This multiplies operands in the tensors' precision, and gives fp32. The bf16 instruction takes
  // two terms of each sum at once, so each 32 bits of an operand must hold two neighbouring terms.
  void (*multiply_stored)(const Gemm& product);
  // This turns an fp32 matrix into an operand for a product that sums over its rows. In bf16 it
  // rounds the values and interleaves each pair of rows, and in fp32 it only copies. `to` may equal
  // `from`.
  void (*pack_rows)(const float* from, Index from_row, Index rows, Index vectors, float* to,
                    Index to_row);
  // This prepares a plane for a product that sums over its pixels, as a weight gradient does. In
  // bf16 it interleaves each pair of pixels, and in fp32 it only copies. `to` may equal `from`.
  void (*pack_pixels)(const float* from, Index pixels, float* to);
  void (*multiply_tile)(const TileProduct& product);
  void (*correlate_tiles)(const TileCorrelation& correlation);
  // This one has no fused multiply-add, so that every instruction set gives the same bits.
  void (*multiply_unfused)(const Gemm& product);
  // products[i * row + j] is the dot product of a's row i and b's row j. Rows are whole vectors.
  void (*dot_rows)(const float* a, Index a_rows, const float* b, Index b_rows, Index length,
                   float* products, Index row);
  // This transposes a square that is as wide as a vector.
  void (*transpose)(const float* from, Index from_row, float* to, Index to_row);
  Sweeps sweeps;         // These read and write fp32.
  Sweeps tensor_sweeps;  // These read or write a stored tensor, whichever their stage does.

  // This writes the mean, and the sum of squared distances from it.
  void (*moments)(const float* x, Index pixels, PlaneSums& sums);
  void (*normalize)(const NormBlock& norm, const NormActivation& activation, const float* x,
                    Index pixels, float* y);
  // `y` is fp32, laid out as `rows`. `slopes` gets the activation's derivative, unless it is null.
  void (*normalize_into_rows)(const NormBlock& norm, const NormActivation& activation,
                              const float* x, SpacedRows rows, float* y, float* slopes);
  // `mask` may be null.
  void (*normalize_and_add)(const NormBlock& norm, bool relu, const float* x, const float* residual,
                            Index pixels, float* y, LaneMask* mask);
  // The next three write g, the gradient before the activation, and sum g and g * (x - mean).
  // `second` is added to dy unless it is null. In this one, `g` holds dy on entry.
  void (*activated_backward_sums)(const NormBlock& norm, const NormActivation& activation,
                                  const float* x, const float* second, Index pixels, float* g,
                                  PlaneSums& sums);
  // A null `mask` means no ReLU.
  void (*masked_backward_sums)(const NormBlock& norm, const float* x, const LaneMask* mask,
                               const float* dy, const float* second, Index pixels, float* g,
                               PlaneSums& sums);
  // This one multiplies `dy` by the activation's derivatives, which `g` must hold on entry. Call
  // `normalize_into_rows` first to compute them. `dy` is fp32, with the row stride in `rows`.
  void (*sloped_backward_sums)(const NormBlock& norm, const float* x, const float* dy,
                               SpacedRows rows, float* g, PlaneSums& sums);
  void (*normalize_backward)(const NormBlock& norm, const float* x, const float* g, Index pixels,
                             float* dx);
  // `dx` is fp32, laid out as `rows`.
  void (*normalize_backward_into_rows)(const NormBlock& norm, const float* x, const float* g,
                                       SpacedRows rows, float* dx);

  // These two work in place, and `mask` may be null. The second also sums dy.
  void (*bias_relu)(const LaneValues& bias, bool relu, float* y, Index pixels, LaneMask* mask);
  void (*bias_relu_backward)(const LaneMask* mask, float* dy, Index pixels, PlaneSums& sums);
  void (*relu)(float ceiling, const float* x, Index pixels, float* y);
  void (*relu_backward)(float ceiling, const float* y, const float* dy, Index pixels, float* dx);

  void (*activate)(Activation::Kind kind, const float* x, Index pixels, float* y);
  void (*activate_backward)(Activation::Kind kind, const float* x, const float* dy, Index pixels,
                            float* dx);
  // This works in place, and writes the activation's derivatives in fp32.
  void (*activate_with_slopes)(Activation::Kind kind, float* x, Index pixels, float* slopes);

  // A row of `count` scores in fp32 becomes softmax(scale * scores), with zeros up to a whole
  // vector.
  void (*softmax)(float* row, Index count, float scale);
  // The row comes as the probabilities' gradient, and leaves as the scores'.
  void (*softmax_backward)(const float* probabilities, Index count, float scale, float* row);

  void (*token_moments)(TokenTile tile, float epsilon, const float* x, TokenMoments* moments);
  void (*normalize_tokens)(TokenTile tile, const TokenMoments* moments, const float* weight,
                           const float* bias, const float* x, float* y);
  // For each block, this also sums the tile's part of the bias's and the weight's gradients.
  void (*normalize_tokens_backward)(TokenTile tile, const TokenMoments* moments,
                                    const float* weight, const float* x, const float* dy, float* dx,
                                    PlaneSums* block_sums);

  void (*scale_and_shift)(const LaneValues& scale, const LaneValues& shift, const float* x,
                          Index pixels, float* y);
  void (*fill_plane)(const LaneValues& values, float factor, Index pixels, float* y);
  void (*add_planes)(const float* a, const float* b, Index pixels, float* y);
  void (*multiply_planes)(const float* a, const float* b, Index pixels, float* y);
  LaneValues (*sum_plane)(const float* x, Index pixels);
  LaneValues (*dot_planes)(const float* a, const float* b, Index pixels);

  // `weights` and `totals` have a vector for each tap. `y` is stored, and all else is fp32.
  void (*depthwise)(const DepthwiseSweep& sweep, const float* x, const float* weights, float* y);
  void (*depthwise_weight_gradient)(const DepthwiseSweep& sweep, const float* x, const float* dy,
                                    float* totals);

  // `argmax` holds each maximum's position in its window. The forward pass accepts null.
  void (*max_pool)(const PoolPlane& pool, const float* x, float* y, std::uint8_t* argmax);
  void (*max_pool_backward)(const PoolPlane& pool, const float* dy, const std::uint8_t* argmax,
                            float* dx);
  void (*average_pool)(const PoolPlane& pool, const float* x, float* y);
  void (*average_pool_backward)(const PoolPlane& pool, const float* dy, float* dx);

  void (*dropout)(const DropoutMask& mask, Shape shape, Index first_channel, const float* x,
                  float* y);

  // The rest work on fp32. This one computes y = exp(x - shift).
  void (*exponentiate)(const float* x, float shift, Index count, float* y);
  void (*add)(const float* a, const float* b, Index count, float* sum);
  bool (*all_finite)(const float* x, Index count);
  void (*update)(const Update& update);
};

// This returns the table of the widest instruction set that may be used, or null if that one has no
// table for the precision. oneDNN's limit, $ONEDNN_MAX_CPU_ISA, also keeps us from AVX-512.
const Simd* best_simd(Precision precision);

}  // namespace trainerd::inline kernels::cpu
