#pragma once

#include <algorithm>
#include <cstdint>

namespace trainerd {

// Sizes and offsets are signed, so that window arithmetic can step below zero.
using Index = std::int64_t;

constexpr Index ceil_div(Index value, Index divisor) { return (value + divisor - 1) / divisor; }
constexpr Index round_up(Index value, Index unit) { return ceil_div(value, unit) * unit; }

// Tensors and scratch areas start on a multiple of this. cuBLASLt asks for the most.
constexpr Index kAlignmentBytes = 256;
constexpr Index kFloatBytes = sizeof(float);

struct Range {
  Index begin = 0;
  Index end = 0;

  constexpr Index size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

// Piece number `index` when [0, total) is cut into pieces of `length`. The last may be short.
constexpr Range piece(Index index, Index length, Index total) {
  return {index * length, std::min(total, (index + 1) * length)};
}

}  // namespace trainerd
