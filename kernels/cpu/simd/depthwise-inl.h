// simd.cpp includes this file for depthwise convolutions. A vector holds one pixel of a block of
// channels, so each tap of the filter is one multiply-add.

// This many independent sums keep the multipliers busy, and fit the registers of AVX2.
constexpr int kFilteredPixels = 8;
constexpr int kCorrelatedTaps = 9;

// A stride of 0 stands for any. A row's last pixels may overlap those before, and are written
// twice.
template <class Stored, int Pixels, int Stride>
void filter_plane(const DepthwiseSweep& given, const float* x, const float* weights, float* y) {
  const DepthwiseSweep sweep = given;  // Stores cannot alias a copy.
  const Index step = Stride > 0 ? Stride * kLanes : sweep.column_step;
  for (Index row = 0; row < sweep.rows; ++row, x += sweep.row_step, y += sweep.result_row_step) {
    for (Index next = 0; next < sweep.columns; next += Pixels) {
      const Index column = std::min(next, sweep.columns - Pixels);
      Vector sums[Pixels];  // NOLINT(modernize-avoid-c-arrays): these are registers.
      UNROLLED for (Vector& sum : sums) sum = zeros();
      for (Index tap = 0; tap < sweep.taps; ++tap) {
        const Vector weight = load(weights, tap);
        const float* from = x + column * step + sweep.offsets[tap];
        UNROLLED for (int i = 0; i < Pixels; ++i) sums[i] =
            hn::MulAdd(weight, load(from + i * step, 0), sums[i]);
      }
      float* to = y + column * sweep.result_column_step;
      UNROLLED for (int i = 0; i < Pixels; ++i)
          Stored::store(sums[i], to + i * sweep.result_column_step, 0);
    }
  }
}

template <int Taps>
void correlate_taps(const DepthwiseSweep& given, Index first_tap, const float* x, const float* dy,
                    float* totals) {
  const DepthwiseSweep sweep = given;
  Vector sums[Taps];  // NOLINT(modernize-avoid-c-arrays): these are registers.
  UNROLLED for (Vector& sum : sums) sum = zeros();
  for (Index row = 0; row < sweep.rows; ++row, dy += sweep.result_row_step) {
    const float* from = x + row * sweep.row_step;
    for (Index column = 0; column < sweep.columns; ++column, from += sweep.column_step) {
      const Vector gradient = load(dy, column);
      UNROLLED for (int i = 0; i < Taps; ++i) sums[i] =
          hn::MulAdd(gradient, load(from + sweep.offsets[first_tap + i], 0), sums[i]);
    }
  }
  UNROLLED for (int i = 0; i < Taps; ++i) store(sums[i], totals, first_tap + i);
}

template <class Stored, int... Counts>
constexpr auto filter_loops(std::integer_sequence<int, Counts...> /*counts*/) {
  return std::array{
      std::array{filter_plane<Stored, Counts + 1, 0>, filter_plane<Stored, Counts + 1, 1>}...};
}
template <int... Counts>
constexpr auto correlation_loops(std::integer_sequence<int, Counts...> /*counts*/) {
  return std::array{correlate_taps<Counts + 1>...};
}

template <class Stored>
void depthwise(const DepthwiseSweep& sweep, const float* x, const float* weights, float* y) {
  static constexpr auto kLoops =
      filter_loops<Stored>(std::make_integer_sequence<int, kFilteredPixels>());
  const Index pixels = ceil_div(sweep.columns, ceil_div(sweep.columns, kFilteredPixels));
  kLoops[pixels - 1][sweep.column_step == kLanes ? 1 : 0](sweep, x, weights, y);
}

void depthwise_weight_gradient(const DepthwiseSweep& sweep, const float* x, const float* dy,
                               float* totals) {
  static constexpr auto kLoops =
      correlation_loops(std::make_integer_sequence<int, kCorrelatedTaps>());
  const EvenSplit pieces(sweep.taps, ceil_div(sweep.taps, kCorrelatedTaps));
  for (Index i = 0; i < pieces.count(); ++i)
    kLoops[pieces[i].size() - 1](sweep, pieces[i].begin, x, dy, totals);
}
