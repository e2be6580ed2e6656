// The CPU's layout is [n][c / lanes][h][w][lanes], which is oneDNN's nChw8c on AVX2 and nChw16c on
// AVX-512. One vector holds one pixel of a *block* of channels, and a block of one sample is a
// *plane*. Lanes past the last channel hold zeros, and every kernel must keep them zero.
#pragma once

#include <array>
#include <cstddef>

#include "kernels/kernel.h"

namespace trainerd::inline kernels::cpu {

constexpr Index kMaxLanes = 16;
using LaneValues = std::array<float, kMaxLanes>;

inline LaneValues in_all_lanes(float value) {
  LaneValues values{};
  values.fill(value);
  return values;
}

struct Blocked {
  Shape shape;
  Index lanes = 1;

  Index blocks() const { return ceil_div(shape.c, lanes); }
  Index padded_channels() const { return blocks() * lanes; }
  Index planes() const { return shape.n * blocks(); }
  Index plane_size() const { return shape.pixels() * lanes; }
  Index size() const { return planes() * plane_size(); }

  Index plane_at(Index n, Index block) const { return (n * blocks() + block) * plane_size(); }
  // The channel's pixels follow at a stride of `lanes`.
  Index channel_at(Index n, Index c) const { return plane_at(n, c / lanes) + c % lanes; }
  Range channels_of(Index block) const { return piece(block, lanes, shape.c); }

  // This returns a block's part of a per-channel array, padded with zeros.
  LaneValues lane_values(const float* per_channel, Index block) const;

  // This writes zeros to the lanes past the last channel.
  void clear_padding(float* blocked) const;
  void from_plain(const float* plain, float* blocked) const;
  void to_plain(const float* blocked, float* plain) const;
};

inline float* floats_at(std::byte* memory, Index offset = 0) {
  return reinterpret_cast<float*>(memory + offset);
}

}  // namespace trainerd::inline kernels::cpu
