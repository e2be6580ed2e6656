#include "kernels/cpu/blocked.h"

#include "base/parallel.h"

namespace trainerd::inline kernels::cpu {

LaneValues Blocked::lane_values(const float* per_channel, Index block) const {
  LaneValues values{};
  const Range channels = channels_of(block);
  std::copy_n(per_channel + channels.begin, channels.size(), values.begin());
  return values;
}

void Blocked::clear_padding(float* blocked) const {
  const Index unused = padded_channels() - shape.c;
  if (unused == 0) return;
  parallel_for(shape.n, [&](Index n) {
    float* first = blocked + channel_at(n, shape.c);
    for (Index i = 0; i < shape.pixels(); ++i) std::fill_n(first + i * lanes, unused, 0.0F);
  });
}

void Blocked::from_plain(const float* plain, float* blocked) const {
  const Index pixels = shape.pixels();
  parallel_for(planes(), [&](Index plane) {
    const Range channels = channels_of(plane % blocks());
    const float* from = plain + (plane / blocks() * shape.c + channels.begin) * pixels;
    float* to = blocked + plane * plane_size();
    if (channels.size() < lanes) std::fill_n(to, plane_size(), 0.0F);
    for (Index lane = 0; lane < channels.size(); ++lane) {
      for (Index i = 0; i < pixels; ++i) to[i * lanes + lane] = from[lane * pixels + i];
    }
  });
}

void Blocked::to_plain(const float* blocked, float* plain) const {
  const Index pixels = shape.pixels();
  parallel_for(planes(), [&](Index plane) {
    const Range channels = channels_of(plane % blocks());
    const float* from = blocked + plane * plane_size();
    float* to = plain + (plane / blocks() * shape.c + channels.begin) * pixels;
    for (Index lane = 0; lane < channels.size(); ++lane) {
      for (Index i = 0; i < pixels; ++i) to[lane * pixels + i] = from[i * lanes + lane];
    }
  });
}

}  // namespace trainerd::inline kernels::cpu
