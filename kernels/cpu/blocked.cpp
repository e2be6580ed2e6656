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
  with_stored_type(*this, [&]<class Value>(Value zero) {
    parallel_for(shape.n, [&](Index n) {
      Value* first = values_at<Value>(blocked) + channel_at(n, shape.c);
      for (Index i = 0; i < shape.pixels(); ++i) std::fill_n(first + i * lanes, unused, zero);
    });
  });
}

void Blocked::from_plain(const float* plain, float* blocked) const {
  const Index pixels = shape.pixels();
  with_stored_type(*this, [&]<class Value>(Value zero) {
    parallel_for(planes(), [&](Index plane) {
      const Range channels = channels_of(plane % blocks());
      const float* from = plain + (plane / blocks() * shape.c + channels.begin) * pixels;
      Value* to = values_at<Value>(blocked + plane * plane_size());
      if (channels.size() < lanes) std::fill_n(to, pixels * lanes, zero);
      for (Index lane = 0; lane < channels.size(); ++lane) {
        for (Index i = 0; i < pixels; ++i)
          store_value(from[lane * pixels + i], to[i * lanes + lane]);
      }
    });
  });
}

void Blocked::to_plain(const float* blocked, float* plain) const {
  const Index pixels = shape.pixels();
  with_stored_type(*this, [&]<class Value>(Value /*zero*/) {
    parallel_for(planes(), [&](Index plane) {
      const Range channels = channels_of(plane % blocks());
      const Value* from = values_at<Value>(blocked + plane * plane_size());
      float* to = plain + (plane / blocks() * shape.c + channels.begin) * pixels;
      for (Index lane = 0; lane < channels.size(); ++lane) {
        for (Index i = 0; i < pixels; ++i) to[lane * pixels + i] = widened(from[i * lanes + lane]);
      }
    });
  });
}

}  // namespace trainerd::inline kernels::cpu
