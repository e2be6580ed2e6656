// Highway compiles this file, and so the -inl.h files, once for each instruction set.

#include "kernels/cpu/simd.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <mutex>
#include <utility>

#include "kernels/cpu/onednn.h"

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
using Words = hn::RebindToUnsigned<Floats>;
using Vector = hn::Vec<Floats>;
constexpr Index kLanes = hn::MaxLanes(Floats());

HWY_INLINE Vector zeros() { return hn::Zero(Floats()); }
HWY_INLINE Vector splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE Vector load(const LaneValues& values) { return hn::LoadU(Floats(), values.data()); }
HWY_INLINE void store(Vector v, LaneValues& values) { hn::StoreU(v, Floats(), values.data()); }
HWY_INLINE Vector load(const float* plane, Index pixel) {
  return hn::LoadU(Floats(), plane + pixel * kLanes);
}
HWY_INLINE void store(Vector v, float* plane, Index pixel) {
  hn::StoreU(v, Floats(), plane + pixel * kLanes);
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

#include "kernels/cpu/simd/stored-inl.h"
// The other loops build on those.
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
#include "kernels/cpu/simd/tile-inl.h"

template <class Stored>
Simd make_table(const Simd* fp32) {
  constexpr auto kAllSweeps = std::make_index_sequence<std::tuple_size_v<Sweeps>>();
  return {
      .name = hwy::TargetName(HWY_TARGET),
      .lanes = kLanes,
      .pitch = Stored::kPitch,
      .panel_vectors = kBlockVectors,
      .tile_rows = kTileRows,
      .fp32 = fp32,
      .copy_vectors = copy_vectors<Stored>,
      .widen = convert_vectors<Stored, StoredFp32>,
      .narrow = convert_vectors<StoredFp32, Stored>,
      .multiply = multiply<StoredFp32>,
      .multiply_stored = multiply<Stored>,
      .pack_rows = pack_rows<Stored>,
      .pack_pixels = pack_pixels<Stored>,
      .multiply_tile = multiply_tile<Stored>,
      .correlate_tiles = correlate_tiles<Stored>,
      .multiply_unfused = multiply<Unfused>,
      .dot_rows = dot_rows,
      .transpose = transpose,
      .sweeps = sweep_table<StoredFp32>(kAllSweeps),
      .tensor_sweeps = sweep_table<Stored>(kAllSweeps),
      .moments = moments<Stored>,
      .normalize = normalize<Stored>,
      .normalize_into_rows = normalize_rows<Stored, StoredFp32>,
      .normalize_and_add = normalize_and_add<Stored>,
      .activated_backward_sums = activated_backward_sums<Stored>,
      .masked_backward_sums = masked_backward_sums<Stored>,
      .sloped_backward_sums = sloped_backward_sums<Stored>,
      .normalize_backward = normalize_backward<Stored>,
      .normalize_backward_into_rows = normalize_rows_backward<Stored, StoredFp32>,
      .bias_relu = bias_relu<Stored>,
      .bias_relu_backward = bias_relu_backward<Stored>,
      .relu = relu<Stored>,
      .relu_backward = relu_backward<Stored>,
      .activate = activate<Stored>,
      .activate_backward = activate_backward<Stored>,
      .activate_with_slopes = activate_with_slopes<Stored>,
      .softmax = softmax,
      .softmax_backward = softmax_backward,
      .token_moments = token_moments<Stored>,
      .normalize_tokens = normalize_tokens<Stored>,
      .normalize_tokens_backward = normalize_tokens_backward<Stored>,
      .scale_and_shift = scale_and_shift<Stored>,
      .fill_plane = fill_plane<Stored>,
      .add_planes = add_planes<Stored>,
      .multiply_planes = multiply_planes<Stored>,
      .sum_plane = sum_plane<Stored>,
      .dot_planes = dot_planes<Stored>,
      .depthwise = depthwise<Stored>,
      .depthwise_weight_gradient = depthwise_weight_gradient,
      .max_pool = max_pool<Stored>,
      .max_pool_backward = max_pool_backward<Stored>,
      .average_pool = average_pool<Stored>,
      .average_pool_backward = average_pool_backward<Stored>,
      .dropout = dropout<Stored>,
      .exponentiate = exponentiate,
      .add = add,
      .all_finite = all_finite,
      .update = update,
  };
}

const Simd* table(Precision precision) {
  static const Simd fp32 = make_table<StoredFp32>(&fp32);
#if HWY_TARGET <= HWY_AVX3
  static const Simd bf16 = make_table<StoredBf16>(&fp32);
  if (precision == Precision::bf16 && has_isa(dnnl_cpu_isa_avx512_core_bf16)) return &bf16;
#endif
  return precision == Precision::fp32 ? &fp32 : nullptr;
}

}  // namespace trainerd::inline kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainerd::inline kernels::cpu {

HWY_EXPORT(table);

const Simd* best_simd(Precision precision) {
  static std::once_flag limited;
  std::call_once(limited, [] {
    // The targets that are better than AVX2 have the bits below its own.
    if (!has_isa(dnnl_cpu_isa_avx512_core)) hwy::DisableTargets(HWY_AVX2 - 1);
  });
  return HWY_DYNAMIC_DISPATCH(table)(precision);
}

}  // namespace trainerd::inline kernels::cpu
#endif
