// A precision applies to activations and their gradients. Weights and statistics are always fp32.
#pragma once

#include <array>

#include "base/index.h"

namespace trainerd::inline kernels {

enum class Precision { fp32, bf16, fp16 };

inline constexpr std::array kPrecisions{Precision::fp32, Precision::bf16, Precision::fp16};

constexpr const char* name_of(Precision precision) {
  return precision == Precision::fp32 ? "fp32" : precision == Precision::bf16 ? "bf16" : "fp16";
}

constexpr Index value_bytes(Precision precision) { return precision == Precision::fp32 ? 4 : 2; }

}  // namespace trainerd::inline kernels
