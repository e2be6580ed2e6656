// simd.cpp includes this file for layer norm. Each loop takes a tile of tokens block by block, so
// that it reads memory in runs and keeps a vector of partial sums for each token.

using TokenSums = std::array<float, kTileTokens * kMaxLanes>;

// The lanes past the last channel are zeros.
HWY_INLINE Vector channel_values(const float* per_channel, Index channels, Index block) {
  if ((block + 1) * kLanes <= channels) return load(per_channel, block);
  LaneValues values{};
  std::copy(per_channel + block * kLanes, per_channel + channels, values.begin());
  return load(values);
}

HWY_INLINE float lane_mean(const TokenSums& sums, Index token, Index channels) {
  return hn::GetLane(hn::SumOfLanes(Floats(), load(sums.data(), token))) /
         static_cast<float>(channels);
}

HWY_INLINE void add_to(TokenSums& sums, Index token, Vector term) {
  store(hn::Add(load(sums.data(), token), term), sums.data(), token);
}

template <class Stored>
HWY_INLINE Vector standardized(const float* x, Index token, const TokenMoments* moments) {
  return hn::Mul(hn::Sub(Stored::load(x, token), splat(moments[token].mean)),
                 splat(moments[token].inverse_stddev));
}

template <class Stored>
void token_moments(const TokenTile tile, float epsilon, const float* x, TokenMoments* moments) {
  const Index blocks = ceil_div(tile.channels, kLanes);
  TokenSums sums{};
  for (Index block = 0; block < blocks; ++block) {
    for (Index i = 0; i < tile.tokens; ++i)
      add_to(sums, i, Stored::load(x + block * tile.plane, i));
  }
  for (Index i = 0; i < tile.tokens; ++i) moments[i].mean = lane_mean(sums, i, tile.channels);
  sums = {};
  for (Index block = 0; block < blocks; ++block) {
    const auto is_channel = hn::FirstN(Floats(), std::min(tile.channels - block * kLanes, kLanes));
    for (Index i = 0; i < tile.tokens; ++i) {
      const Vector distance =
          hn::Sub(Stored::load(x + block * tile.plane, i), splat(moments[i].mean));
      add_to(sums, i, hn::IfThenElseZero(is_channel, hn::Mul(distance, distance)));
    }
  }
  for (Index i = 0; i < tile.tokens; ++i)
    moments[i].inverse_stddev = 1 / std::sqrt(lane_mean(sums, i, tile.channels) + epsilon);
}

template <class Stored>
void normalize_tokens(const TokenTile tile, const TokenMoments* moments, const float* weight,
                      const float* bias, const float* x, float* y) {
  for (Index block = 0; block * kLanes < tile.channels; ++block, x += tile.plane, y += tile.plane) {
    const Vector scale = channel_values(weight, tile.channels, block);
    const Vector offset = channel_values(bias, tile.channels, block);
    for (Index i = 0; i < tile.tokens; ++i)
      Stored::store(hn::MulAdd(standardized<Stored>(x, i, moments), scale, offset), y, i);
  }
}

template <class Stored>
void normalize_tokens_backward(const TokenTile tile, const TokenMoments* moments,
                               const float* weight, const float* x, const float* dy, float* dx,
                               PlaneSums* block_sums) {
  const Index blocks = ceil_div(tile.channels, kLanes);
  TokenSums shifts{};
  TokenSums slopes{};
  for (Index block = 0; block < blocks; ++block) {
    const Vector scale = channel_values(weight, tile.channels, block);
    Vector bias_sum = zeros();
    Vector weight_sum = zeros();
    for (Index i = 0; i < tile.tokens; ++i) {
      const Vector given = Stored::load(dy + block * tile.plane, i);
      const Vector weighted =
          hn::Mul(given, standardized<Stored>(x + block * tile.plane, i, moments));
      bias_sum = hn::Add(bias_sum, given);
      weight_sum = hn::Add(weight_sum, weighted);
      add_to(shifts, i, hn::Mul(given, scale));
      add_to(slopes, i, hn::Mul(weighted, scale));
    }
    store(bias_sum, block_sums[block].first);
    store(weight_sum, block_sums[block].second);
  }
  for (Index i = 0; i < tile.tokens; ++i) {
    store(splat(lane_mean(shifts, i, tile.channels)), shifts.data(), i);
    store(splat(lane_mean(slopes, i, tile.channels)), slopes.data(), i);
  }
  for (Index block = 0; block < blocks;
       ++block, x += tile.plane, dy += tile.plane, dx += tile.plane) {
    const Vector scale = channel_values(weight, tile.channels, block);
    const auto is_channel = hn::FirstN(Floats(), std::min(tile.channels - block * kLanes, kLanes));
    for (Index i = 0; i < tile.tokens; ++i) {
      const Vector centred =
          hn::NegMulAdd(standardized<Stored>(x, i, moments), load(slopes.data(), i),
                        hn::MulSub(Stored::load(dy, i), scale, load(shifts.data(), i)));
      Stored::store(
          hn::IfThenElseZero(is_channel, hn::Mul(centred, splat(moments[i].inverse_stddev))), dx,
          i);
    }
  }
}
