// Highway compiles this file, and so the -inl.h files, once for each instruction set.

#include "kernels/cpu/simd.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#define UNROLLED _Pragma("GCC unroll 16")

// SSSE3 would only lengthen the build. Vectors whose length is not fixed cannot lie in arrays.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd.cpp"
#include <hwy/foreach_target.h>
// The rest of Highway must follow that.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace trainerd::inline kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, kMaxLanes>;
using Vector = hn::Vec<Floats>;

HWY_INLINE Index lanes() { return static_cast<Index>(hn::Lanes(Floats())); }
HWY_INLINE Vector zeros() { return hn::Zero(Floats()); }
HWY_INLINE Vector splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE Vector load(const LaneValues& values) { return hn::LoadU(Floats(), values.data()); }
HWY_INLINE void store(Vector v, LaneValues& values) { hn::StoreU(v, Floats(), values.data()); }
HWY_INLINE Vector load(const float* plane, Index pixel) {
  return hn::LoadU(Floats(), plane + pixel * lanes());
}
HWY_INLINE void store(Vector v, float* plane, Index pixel) {
  hn::StoreU(v, Floats(), plane + pixel * lanes());
}

// Unlike Max(v, 0), this lets a NaN through, so that a diverged run is noticed.
HWY_INLINE Vector rectified(Vector v) { return hn::IfThenZeroElse(hn::Lt(v, zeros()), v); }

// Highway may touch 8 bytes for a mask of any length.
HWY_INLINE LaneMask positive_lanes(Vector v) {
  std::array<std::uint8_t, 8> bytes{};
  hn::StoreMaskBits(Floats(), hn::Gt(v, zeros()), bytes.data());
  LaneMask mask = 0;
  std::memcpy(&mask, bytes.data(), sizeof mask);
  return mask;
}
HWY_INLINE Vector masked(LaneMask mask, Vector v) {
  std::array<std::uint8_t, 8> bytes{};
  std::memcpy(bytes.data(), &mask, sizeof mask);
  return hn::IfThenElseZero(hn::LoadMaskBits(Floats(), bytes.data()), v);
}

// Summing term(pixel) in four chains hides the latency of an addition.
template <class Term>
HWY_INLINE Vector sum_over(Index pixels, const Term& term) {
  Vector a = zeros();
  Vector b = zeros();
  Vector c = zeros();
  Vector d = zeros();
  Index i = 0;
  for (; i + 4 <= pixels; i += 4) {
    a = hn::Add(a, term(i));
    b = hn::Add(b, term(i + 1));
    c = hn::Add(c, term(i + 2));
    d = hn::Add(d, term(i + 3));
  }
  for (; i < pixels; ++i) a = hn::Add(a, term(i));
  return hn::Add(hn::Add(a, b), hn::Add(c, d));
}

#include "kernels/cpu/simd/activation-inl.h"
#include "kernels/cpu/simd/broadcast-inl.h"
#include "kernels/cpu/simd/depthwise-inl.h"
#include "kernels/cpu/simd/flat-inl.h"
#include "kernels/cpu/simd/gated-inl.h"
#include "kernels/cpu/simd/gemm-inl.h"
#include "kernels/cpu/simd/layer_norm-inl.h"
#include "kernels/cpu/simd/norm-inl.h"
#include "kernels/cpu/simd/pool-inl.h"
#include "kernels/cpu/simd/sweep-inl.h"

const Simd* table() {
  static const Simd simd{
      .name = hwy::TargetName(HWY_TARGET),
      .lanes = lanes(),
      .panel_vectors = kBlockVectors,
      .multiply = multiply<true>,
      .multiply_unfused = multiply<false>,
      .dot_rows = dot_rows,
      .transpose = transpose,
      .sweeps = sweep_table(std::make_index_sequence<std::tuple_size_v<Sweeps>>()),
      .moments = moments,
      .normalize = normalize,
      .normalize_and_add = normalize_and_add,
      .activated_backward_sums = activated_backward_sums,
      .masked_backward_sums = masked_backward_sums,
      .sloped_backward_sums = sloped_backward_sums,
      .normalize_backward = normalize_backward,
      .bias_relu = bias_relu,
      .bias_relu_backward = bias_relu_backward,
      .relu = relu,
      .relu_backward = relu_backward,
      .activate = activate,
      .activate_backward = activate_backward,
      .softmax = softmax,
      .softmax_backward = softmax_backward,
      .token_moments = token_moments,
      .normalize_tokens = normalize_tokens,
      .normalize_tokens_backward = normalize_tokens_backward,
      .scale_and_shift = scale_and_shift,
      .fill_plane = fill_plane,
      .multiply_planes = multiply_planes,
      .sum_plane = sum_plane,
      .dot_planes = dot_planes,
      .depthwise = depthwise,
      .depthwise_weight_gradient = depthwise_weight_gradient,
      .copy_vectors = copy_vectors,
      .max_pool = max_pool,
      .max_pool_backward = max_pool_backward,
      .average_pool = average_pool,
      .average_pool_backward = average_pool_backward,
      .dropout = dropout,
      .exponentiate = exponentiate,
      .add = add,
      .all_finite = all_finite,
      .update = update,
  };
  return &simd;
}

}  // namespace trainerd::inline kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainerd::inline kernels::cpu {

HWY_EXPORT(table);
const Simd& best_simd() { return *HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace trainerd::inline kernels::cpu
#endif
