// Index is the integer type of all sizes and offsets, and Range is a half-open interval of them.
#pragma once

#include <algorithm>
#include <cstdint>

namespace trainerd {

// It is signed, so that the arithmetic of padded windows can go below zero.
using Index = std::int64_t;

constexpr Index ceil_div(Index value, Index divisor) { return (value + divisor - 1) / divisor; }
constexpr Index round_up(Index value, Index unit) { return ceil_div(value, unit) * unit; }

// Tensors and workspaces are aligned to this, the strictest requirement of any library (cuBLASLt).
constexpr Index kAlignmentBytes = 256;
constexpr Index kFloatBytes = sizeof(float);

struct Range {
  Index begin = 0;
  Index end = 0;

  constexpr Index size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

// Cuts [0, total) into pieces of `length` and returns piece `index`. The last piece may be short.
constexpr Range piece(Index index, Index length, Index total) {
  return {index * length, std::min(total, (index + 1) * length)};
}

}  // namespace trainerd
