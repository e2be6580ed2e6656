#include "base/parallel.h"
#include "kernels/cpu/kernels.h"

namespace trainerd::inline kernels::cpu {
namespace {

constexpr Index kTileUnits = 6;
constexpr Index kMaxTileFeatures = 4096;

// Long rows stream best, as long as the inputs' columns stay in the L2 cache for all units.
template <class Visit>
void for_each_tile(const Factors& factors, const Visit& visit) {
  constexpr Index kCachedFloats = 1 << 16;
  const Index features = factors.input.sample_size();
  const Index most = std::clamp<Index>(kCachedFloats / factors.input.n, 256, kMaxTileFeatures);
  const EvenSplit columns(features / kFactorAlignment, ceil_div(features, most));
  const Index rows = ceil_div(factors.units, kTileUnits);
  parallel_for(columns.count() * rows, [&](Index item) {
    const Range blocks = columns[item / rows];
    visit(piece(item % rows, kTileUnits, factors.units),
          Range{blocks.begin * kFactorAlignment, blocks.end * kFactorAlignment});
  });
}

void multiply_tile(const Simd& simd, const Factors& factors, Range units, Range features,
                   float* tile, Index row) {
  simd.multiply_unfused(
      {units.size(),
       features.size() / simd.lanes,
       1,
       factors.input.n,
       {factors.rows.gradients + units.begin, 1, factors.units},
       {factors.rows.inputs + features.begin, simd.lanes, factors.input.sample_size()},
       {tile, row, simd.lanes}});
}

}  // namespace

void multiply_factors(const Simd& simd, const Factors& factors, float* gradient) {
  const Index row = factors.input.sample_size();
  for_each_tile(factors, [&](Range units, Range features) {
    multiply_tile(simd, factors, units, features, gradient + units.begin * row + features.begin,
                  row);
  });
}

void update_by_factors(const Simd& simd, const Update& update, const Factors& factors) {
  for_each_tile(factors, [&](Range units, Range features) {
    constexpr Index kRow = kMaxTileFeatures + kMaxLanes;
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init)
    alignas(64) std::array<float, kTileUnits * kRow> tile;
    multiply_tile(simd, factors, units, features, tile.data(), kRow);
    for (Index unit = units.begin; unit < units.end; ++unit) {
      const Index first = unit * factors.input.sample_size();
      Update row = update.part({first + features.begin, first + features.end});
      row.gradients = &tile[(unit - units.begin) * kRow];
      simd.update(row);
    }
  });
}

}  // namespace trainerd::inline kernels::cpu
