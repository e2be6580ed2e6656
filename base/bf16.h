// These functions convert between fp32 and bfloat16, which is the upper 16 bits of an fp32.
#pragma once

#include <bit>
#include <cstdint>
#include <span>

namespace trainerd {

using Bf16 = std::uint16_t;

inline float from_bf16(Bf16 bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

// Rounds to the nearest value, with ties to even. A NaN stays a NaN.
inline Bf16 to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const bool is_nan = (bits & 0x7FFF'FFFF) > 0x7F80'0000;
  return static_cast<Bf16>((is_nan ? bits | 0x40'0000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

// The span of floats sets the count. The span of bf16 values may be longer.
inline void narrow_to_bf16(std::span<const float> values, std::span<Bf16> narrow) {
  for (std::size_t i = 0; i < values.size(); ++i) narrow[i] = to_bf16(values[i]);
}
inline void widen_from_bf16(std::span<const Bf16> narrow, std::span<float> values) {
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = from_bf16(narrow[i]);
}
inline void add_bf16(std::span<const Bf16> terms, std::span<float> sums) {
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += from_bf16(terms[i]);
}

}  // namespace trainerd
