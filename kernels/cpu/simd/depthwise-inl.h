// simd.cpp includes this file for depthwise convolutions. A vector holds one pixel of a block of
// channels, so each tap of the filter is one multiply-add.

// This many independent sums keep the multipliers busy, and fit the registers of AVX2.
constexpr int kDepthwiseSums = 9;

template <int Pixels>
void filter_pixels(const DepthwiseBand& band, const float* x, const float* weights, float* y) {
  const Index step = band.column_step;
  Vector sums[Pixels];  // NOLINT(modernize-avoid-c-arrays): these are registers.
  UNROLLED for (Vector& sum : sums) sum = zeros();
  for (Index tap = 0; tap < band.taps; ++tap) {
    const Vector weight = load(weights, tap);
    const float* from = x + band.offsets[tap];
    UNROLLED for (int i = 0; i < Pixels; ++i) sums[i] =
        hn::MulAdd(weight, load(from + i * step, 0), sums[i]);
  }
  UNROLLED for (int i = 0; i < Pixels; ++i) store(sums[i], y, i);
}

template <int Taps>
void correlate_taps(const DepthwiseBand& given, Index first_tap, const float* x, const float* dy,
                    float* totals) {
  const DepthwiseBand band = given;  // Stores cannot alias a copy.
  Vector sums[Taps];                 // NOLINT(modernize-avoid-c-arrays): these are registers.
  UNROLLED for (Vector& sum : sums) sum = zeros();
  for (Index row = 0; row < band.rows; ++row, dy += band.columns * lanes()) {
    const float* from = x + row * band.row_step;
    for (Index column = 0; column < band.columns; ++column, from += band.column_step) {
      const Vector gradient = load(dy, column);
      UNROLLED for (int i = 0; i < Taps; ++i) sums[i] =
          hn::MulAdd(gradient, load(from + band.offsets[first_tap + i], 0), sums[i]);
    }
  }
  UNROLLED for (int i = 0; i < Taps; ++i)
      store(hn::Add(load(totals, first_tap + i), sums[i]), totals, first_tap + i);
}

template <int... Counts>
constexpr auto depthwise_tables(std::integer_sequence<int, Counts...> /*counts*/) {
  return std::pair(std::array{filter_pixels<Counts + 1>...},
                   std::array{correlate_taps<Counts + 1>...});
}
constexpr auto kDepthwiseLoops =
    depthwise_tables(std::make_integer_sequence<int, kDepthwiseSums>());

void depthwise(const DepthwiseBand& band, const float* x, const float* weights, float* y) {
  const EvenSplit pieces(band.columns, ceil_div(band.columns, kDepthwiseSums));
  for (Index row = 0; row < band.rows; ++row, x += band.row_step, y += band.columns * lanes()) {
    for (Index i = 0; i < pieces.count(); ++i) {
      const Range pixels = pieces[i];
      kDepthwiseLoops.first[pixels.size() - 1](band, x + pixels.begin * band.column_step, weights,
                                               y + pixels.begin * lanes());
    }
  }
}

void depthwise_weight_gradient(const DepthwiseBand& band, const float* x, const float* dy,
                               float* totals) {
  const EvenSplit pieces(band.taps, ceil_div(band.taps, kDepthwiseSums));
  for (Index i = 0; i < pieces.count(); ++i)
    kDepthwiseLoops.second[pieces[i].size() - 1](band, pieces[i].begin, x, dy, totals);
}

void copy_vectors(const float* from, Index from_step, Index count, float* to, Index to_step) {
  for (Index i = 0; i < count; ++i) store(load(from + i * from_step, 0), to + i * to_step, 0);
}
