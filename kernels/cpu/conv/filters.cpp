#include "kernels/cpu/conv/filters.h"

namespace trainerd::inline kernels::cpu {
namespace {

constexpr Index kMaxTaps = 7;

// A Square holds a block of filters by a block of channels, at any stage of its transform.
struct alignas(64) Square {
  std::array<float, kMaxLanes * kMaxTaps * kMaxTerms * kMaxLanes> values;
};

}  // namespace

void Filters::load(const float* weights, Index filter_block, Index channel_block, Index taps,
                   float* square) const {
  const Index lanes = simd_.lanes;
  const Range filters = piece(filter_block, lanes, filters_);
  const Range channels = piece(channel_block, lanes, channels_);
  const Index row = channels_ * taps;
  const float* corner = weights + filters.begin * row + channels.begin * taps;
  if (filters.size() == lanes && channels.size() == lanes) {
    for (Index i = 0; i < taps * lanes; i += lanes)
      simd_.transpose(corner + i, row, square + i * lanes, lanes);
    return;
  }
  std::fill_n(square, lanes * taps * lanes, 0.0F);
  for (Index k = 0; k < filters.size(); ++k) {
    for (Index i = 0; i < channels.size() * taps; ++i) square[i * lanes + k] = corner[k * row + i];
  }
}

void Filters::store(const float* square, Index filter_block, Index channel_block, Index taps,
                    float* weights) const {
  const Index lanes = simd_.lanes;
  const Range filters = piece(filter_block, lanes, filters_);
  const Range channels = piece(channel_block, lanes, channels_);
  const Index row = channels_ * taps;
  float* corner = weights + filters.begin * row + channels.begin * taps;
  if (filters.size() == lanes && channels.size() == lanes) {
    for (Index i = 0; i < taps * lanes; i += lanes)
      simd_.transpose(square + i * lanes, lanes, corner + i, row);
    return;
  }
  for (Index k = 0; k < filters.size(); ++k) {
    for (Index i = 0; i < channels.size() * taps; ++i) corner[k * row + i] = square[i * lanes + k];
  }
}

void Filters::to_points(const float* weights, Direction direction, Range blocks,
                        const Points& points) const {
  const Index lanes = simd_.lanes;
  const Index taps = down_.reads * across_.reads;
  const Index line = across_.reads * lanes * lanes;
  Square first;   // NOLINT(cppcoreguidelines-pro-type-member-init)
  Square second;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  float* square = first.values.data();
  float* scratch = second.values.data();
  const Sweep columns{terms_at<const float>(square, across_.reads * lanes),
                      terms_at(scratch, line),
                      lanes,
                      taps * lanes,
                      lanes,
                      across_.reads,
                      lanes,
                      lanes * lanes};
  Sweep rows{
      terms_at<const float>(scratch, lanes * lanes), {}, lanes, lanes, lanes, down_.writes, line,
      across_.writes * points.point_stride()};
  const auto transform = [&](Index block, Index row_block) {
    down_.run(columns);
    rows.to =
        terms_at(points.at(0, block - blocks.begin, row_block * lanes), points.point_stride());
    across_.run(rows);
  };
  // In both directions the loops read along the weights' rows.
  if (direction == Direction::forward) {
    for (Index block = blocks.begin; block < blocks.end; ++block) {
      for (Index channel_block = 0; channel_block * lanes < channels_; ++channel_block) {
        load(weights, block, channel_block, taps, square);
        transform(block, channel_block);
      }
    }
    return;
  }
  for (Index filter_block = 0; filter_block * lanes < filters_; ++filter_block) {
    for (Index block = blocks.begin; block < blocks.end; ++block) {
      load(weights, filter_block, block, taps, scratch);
      for (Index i = 0; i < taps * lanes; i += lanes)
        simd_.transpose(scratch + i, taps * lanes, square + i, taps * lanes);
      transform(block, filter_block);
    }
  }
}

void Filters::from_points(const Points& points, Index channel_block, Range filter_blocks,
                          float* weights) const {
  const Index lanes = simd_.lanes;
  const Index taps = down_.writes * across_.writes;
  const Index line = across_.writes * lanes * lanes;
  Square first;   // NOLINT(cppcoreguidelines-pro-type-member-init)
  Square second;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  float* square = first.values.data();
  float* scratch = second.values.data();
  for (Index block = filter_blocks.begin; block < filter_blocks.end; ++block) {
    across_.run(
        {terms_at<const float>(points.at(0, block - filter_blocks.begin), points.point_stride()),
         terms_at(scratch, lanes * lanes), lanes, lanes, lanes, down_.reads,
         across_.reads * points.point_stride(), line});
    down_.run({terms_at<const float>(scratch, line), terms_at(square, across_.writes * lanes),
               lanes, lanes, taps * lanes, across_.writes, lanes * lanes, lanes});
    store(square, block, channel_block, taps, weights);
  }
}

}  // namespace trainerd::inline kernels::cpu
