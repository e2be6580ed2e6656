// simd.cpp includes this file for the products in tile_product.h.

// The sums of this many rows and a whole panel fill three quarters of the registers.
constexpr int kTileRows = std::min<int>(HWY_TARGET <= HWY_AVX3 ? 8 : 4, kLanes);
constexpr Index kLineFloats = 16;

// A Prefetcher spreads the cache lines of some regions evenly over a number of calls to `advance`.
class Prefetcher {
 public:
  HWY_INLINE Prefetcher(const Prefetches& regions, Index calls) : regions_(regions) {
    for (const Region& region : regions)
      lines_ += region.runs * ceil_div(region.floats, kLineFloats);
    lines_ = ceil_div(lines_, calls);
  }

  HWY_INLINE void advance() {
    for (Index left = lines_; left > 0 && region_ < regions_.size();) {
      const Region& region = regions_[region_];
      if (run_ == region.runs) {
        ++region_;
        run_ = 0;
        continue;
      }
      const float* run = region.start + run_ * region.stride;
      for (; left > 0 && done_ < region.floats; --left, done_ += kLineFloats)
        __builtin_prefetch(run + done_, 0, 2);
      if (done_ < region.floats) return;
      ++run_;
      done_ = 0;
    }
  }

 private:
  const Prefetches& regions_;
  Index lines_ = 0;
  std::size_t region_ = 0;
  Index run_ = 0;
  Index done_ = 0;
};

// These sums stay in registers for the whole of a product.
template <class Stored, int Blocks>
struct TileSums {
  Vector at[kTileRows][Blocks];  // NOLINT(modernize-avoid-c-arrays)

  HWY_INLINE TileSums() {
    UNROLLED for (auto& row : at) { UNROLLED for (Vector& sum : row) sum = zeros(); }
  }

  HWY_INLINE void add_step(const float* scalars, Index scalar_stride, const float* vectors,
                           Index vector_stride) {
    Vector given[Blocks];  // NOLINT(modernize-avoid-c-arrays)
    UNROLLED for (int v = 0; v < Blocks; ++v) given[v] = load(vectors + v * vector_stride, 0);
    UNROLLED for (int i = 0; i < kTileRows; ++i) {
      const Vector factor = splat(scalars[i * scalar_stride]);
      UNROLLED for (int v = 0; v < Blocks; ++v) at[i][v] =
          Stored::multiply_add(factor, given[v], at[i][v]);
    }
  }

  HWY_INLINE void write(float* result, Index row_stride, Index block_stride, bool adds) const {
    UNROLLED for (int i = 0; i < kTileRows; ++i) {
      UNROLLED for (int v = 0; v < Blocks; ++v) {
        float* place = result + i * row_stride + v * block_stride;
        store(adds ? hn::Add(load(place, 0), at[i][v]) : at[i][v], place, 0);
      }
    }
  }
};

template <class Stored, int Blocks>
void multiply_tile_by(const TileProduct& given) {
  // The channels are taken in parts, so that a part of the panel stays close while all pixels use
  // it.
  constexpr Index kMostSteps = 256;
  constexpr Index kPitch = Stored::kPitch;
  const TileProduct p = given;  // Stores cannot alias a copy.
  const EvenSplit parts(p.tile_blocks, ceil_div(p.tile_blocks * kPitch, kMostSteps));
  Prefetcher prefetcher(given.prefetches, parts.count() * ceil_div(p.pixels, kTileRows));
  for (Index part = 0; part < parts.count(); ++part) {
    const Range blocks = parts[part];
    for (Index pixel = 0; pixel < p.pixels; pixel += kTileRows) {
      prefetcher.advance();
      TileSums<Stored, Blocks> sums;
      const float* scalars = p.tile + blocks.begin * p.tile_stride + pixel * kPitch;
      const float* vectors = p.panel + blocks.begin * kPitch * Blocks * kLanes;
      for (Index left = blocks.size(); left > 0; --left, scalars += p.tile_stride) {
        UNROLLED for (Index i = 0; i < kTileRows * kPitch; i += kLineFloats)
            __builtin_prefetch(scalars + p.tile_stride + i);
#pragma GCC unroll 4
        for (Index step = 0; step < kPitch; ++step, vectors += Blocks * kLanes)
          sums.add_step(scalars + step, kPitch, vectors, kLanes);
      }
      sums.write(p.result + pixel * kLanes, kLanes, p.result_stride, part > 0);
    }
  }
}

template <class Stored, int Blocks>
void correlate_tiles_by(const TileCorrelation& given) {
  const TileCorrelation p = given;
  Prefetcher prefetcher(given.prefetches, p.rows_blocks * kLanes / kTileRows);
  for (Index row = 0; row < p.rows_blocks * kLanes; row += kTileRows) {
    prefetcher.advance();
    float* result = p.result + row * p.result_row;
    UNROLLED for (int i = 0; i < kTileRows; ++i) {
      for (Index at = 0; at < Blocks * kLanes; at += kLineFloats)
        __builtin_prefetch(result + i * p.result_row + at, 1);
    }
    TileSums<Stored, Blocks> sums;
    const float* scalars = p.rows + row / kLanes * p.rows_stride + row % kLanes;
    const float* vectors = p.columns;
#pragma GCC unroll 2
    for (Index left = p.steps; left > 0; --left, scalars += kLanes, vectors += kLanes) {
      __builtin_prefetch(scalars + p.rows_stride, 0, 2);
      sums.add_step(scalars, 1, vectors, p.columns_stride);
    }
    sums.write(result, p.result_row, kLanes, p.adds);
  }
}

template <class Stored>
void multiply_tile(const TileProduct& product) {
  static constexpr std::array<void (*)(const TileProduct&), kPanelBlocks> kLoops{
      multiply_tile_by<Stored, 1>, multiply_tile_by<Stored, 2>, multiply_tile_by<Stored, 3>};
  kLoops[product.panel_blocks - 1](product);
}

template <class Stored>
void correlate_tiles(const TileCorrelation& correlation) {
  static constexpr std::array<void (*)(const TileCorrelation&), kPanelBlocks> kLoops{
      correlate_tiles_by<Stored, 1>, correlate_tiles_by<Stored, 2>, correlate_tiles_by<Stored, 3>};
  kLoops[correlation.columns_blocks - 1](correlation);
}
