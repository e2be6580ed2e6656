// A precision applies to activations and their gradients. Weights and statistics are always fp32.
#pragma once

#include <array>

#include "base/index.h"

namespace trainerd::inline kernels {

// In tf32 the values are fp32 too, but Tensor Cores round the operands of products to 10 bits.
enum class Precision { fp32, tf32, bf16, fp16 };

inline constexpr std::array kPrecisions{Precision::fp32, Precision::tf32, Precision::bf16,
                                        Precision::fp16};

constexpr const char* name_of(Precision precision) {
  constexpr std::array kNames{"fp32", "tf32", "bf16", "fp16"};
  return kNames[static_cast<int>(precision)];
}

constexpr bool is_half(Precision precision) {
  return precision == Precision::bf16 || precision == Precision::fp16;
}
constexpr Index value_bytes(Precision precision) { return is_half(precision) ? 2 : 4; }

// Two right results of a kernel differ by less than this fraction of their norm. It is a few units
// in the last place, and in fp32 leaves room for cuDNN's Winograd and FFT engines.
constexpr double tolerance_of(Precision precision) {
  constexpr std::array kTolerances{5e-4, 4e-3, 1e-2, 2e-3};
  return kTolerances[static_cast<int>(precision)];
}

}  // namespace trainerd::inline kernels
