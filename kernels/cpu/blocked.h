// The CPU's layout is [n][c / lanes][h][w][lanes], which is oneDNN's nChw8c on AVX2 and nChw16c on
// AVX-512. One vector holds one pixel of a *block* of channels, and a block of one sample is a
// *plane*. Lanes past the last channel hold zeros, and every kernel must keep them zero.
//
// A tensor is *stored* in fp32 or in bf16. Pointers and offsets count floats in both, so a stored
// vector of bf16 takes half as many floats as it has lanes.
#pragma once

#include <array>
#include <cstddef>

#include "base/bf16.h"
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
  Index pitch = 1;  // A stored vector takes this many floats.

  bool is_bf16() const { return pitch < lanes; }
  // The offsets of this layout count values rather than floats. They suit code that casts its
  // pointers to the stored type, and they describe a copy in fp32.
  Blocked in_values() const { return {shape, lanes, lanes}; }

  Index blocks() const { return ceil_div(shape.c, lanes); }
  Index padded_channels() const { return blocks() * lanes; }
  Index planes() const { return shape.n * blocks(); }
  Index plane_size() const { return shape.pixels() * pitch; }
  Index size() const { return planes() * plane_size(); }
  Index vectors() const { return planes() * shape.pixels(); }

  Index plane_at(Index n, Index block) const { return (n * blocks() + block) * plane_size(); }
  // This returns the index of a channel's first pixel, counted in fp32 or bf16 elements. Its next
  // pixel is `lanes` elements further on.
  Index channel_at(Index n, Index c) const {
    return in_values().plane_at(n, c / lanes) + c % lanes;
  }
  Range channels_of(Index block) const { return piece(block, lanes, shape.c); }

  // This returns a block's part of a per-channel array, padded with zeros.
  LaneValues lane_values(const float* per_channel, Index block) const;

  // This writes zeros to the lanes past the last channel.
  void clear_padding(float* blocked) const;
  void from_plain(const float* plain, float* blocked) const;
  void to_plain(const float* blocked, float* plain) const;
};

// This calls body(a zero of the type in which the tensor is stored).
template <class Body>
auto with_stored_type(const Blocked& tensor, const Body& body) {
  return tensor.is_bf16() ? body(Bf16()) : body(0.0F);
}

template <class Value>
Value* values_at(float* tensor) {
  return reinterpret_cast<Value*>(tensor);
}
template <class Value>
const Value* values_at(const float* tensor) {
  return reinterpret_cast<const Value*>(tensor);
}

inline float widened(float value) { return value; }
inline float widened(Bf16 value) { return from_bf16(value); }
inline void store_value(float value, float& place) { place = value; }
inline void store_value(float value, Bf16& place) { place = to_bf16(value); }

inline float* floats_at(std::byte* memory, Index offset = 0) {
  return reinterpret_cast<float*>(memory + offset);
}

}  // namespace trainerd::inline kernels::cpu
