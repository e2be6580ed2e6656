// Highway compiles this file once for each instruction set.

#include "data/image/exact_resize.h"

#include <cmath>
#include <cstring>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "data/image/exact_resize.cpp"
#include <hwy/foreach_target.h>
// The other Highway headers must come after foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace trainerd::inline data::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Integers = hn::CappedTag<std::int32_t, 16>;
using Bytes = hn::Rebind<std::uint8_t, Integers>;
using Channels = hn::CappedTag<std::int32_t, 4>;
constexpr Index kSlack = 16;

// A byte times a weight leaves two bits of 32 for the sign and for a cubic's overshoot.
constexpr int kWeightBits = 22;
constexpr std::int32_t kHalf = 1 << (kWeightBits - 1);

struct FixedTaps {
  FixedTaps(const Resampling& axis, bool reversed)
      : count(axis.tap_count()), first(axis.targets), weights(axis.targets * count) {
    std::vector<double> own(count);
    for (Index target = 0; target < axis.targets; ++target) {
      const double center = axis.center_of(reversed ? axis.targets - 1 - target : target);
      first[target] = axis.first_tap(center);
      double total = 0;
      for (Index i = 0; i < count; ++i) total += own[i] = axis.weight(first[target] + i, center);
      for (Index i = 0; i < count; ++i) {
        const double scaled = own[i] / total * (1 << kWeightBits);
        weights[target * count + i] =
            static_cast<std::int32_t>(scaled + std::copysign(0.5, scaled));
      }
    }
  }

  Index count;
  std::vector<Index> first;
  std::vector<std::int32_t> weights;
};

HWY_INLINE Index lanes() { return static_cast<Index>(hn::Lanes(Integers())); }
HWY_INLINE hn::Vec<Integers> load_bytes(const std::uint8_t* bytes) {
  return hn::PromoteTo(Integers(), hn::LoadU(Bytes(), bytes));
}
HWY_INLINE void store_bytes(hn::Vec<Integers> sums, std::uint8_t* bytes) {
  hn::StoreU(hn::DemoteTo(Bytes(), hn::ShiftRight<kWeightBits>(sums)), Bytes(), bytes);
}

// The SIMD lanes hold one pixel's channels. The next pixel overwrites what spare lanes store.
template <class Count>
HWY_INLINE void blend_columns(const std::int32_t* HWY_RESTRICT row, Index channels, Count count,
                              const FixedTaps& taps, std::int32_t* HWY_RESTRICT sums) {
  const std::int32_t* HWY_RESTRICT weights = taps.weights.data();
  for (const Index first : taps.first) {
    const std::int32_t* from = row + first * channels;
    for (Index c = 0; c < 4; c += static_cast<Index>(hn::Lanes(Channels()))) {
      auto sum = hn::Set(Channels(), kHalf);
      for (Index tap = 0; tap < count; ++tap) {
        sum = hn::Add(sum, hn::Mul(hn::LoadU(Channels(), from + tap * channels + c),
                                   hn::Set(Channels(), weights[tap])));
      }
      hn::StoreU(sum, Channels(), sums + c);
    }
    weights += count;
    sums += channels;
  }
}

template <class Count>
HWY_INLINE void blend_rows(const std::uint8_t* const* HWY_RESTRICT rows, Count count,
                           const std::int32_t* HWY_RESTRICT weights, Index length,
                           std::uint8_t* HWY_RESTRICT blend) {
  for (Index i = 0; i < length; i += lanes()) {
    auto sum = hn::Set(Integers(), kHalf);
    for (Index tap = 0; tap < count; ++tap) {
      sum = hn::Add(sum, hn::Mul(load_bytes(rows[tap] + i), hn::Set(Integers(), weights[tap])));
    }
    store_bytes(sum, blend + i);
  }
}

}  // namespace

void filter_exactly(const Patch& patch, const Resampling& down, const Resampling& across,
                    bool mirror, std::uint8_t* pixels) {
  const FixedTaps rows(down, false);
  const FixedTaps columns(across, mirror);
  const Index source_bytes = patch.row_bytes();
  const Index row_bytes = across.targets * patch.channels;
  std::vector<std::int32_t> widened(source_bytes + kSlack);
  std::vector<std::int32_t> sums(row_bytes + kSlack);
  // The ring keeps only the resized rows that the current target row reads.
  std::vector<std::uint8_t> ring(rows.count * (row_bytes + kSlack));
  const auto in_ring = [&](Index y) { return &ring[y % rows.count * (row_bytes + kSlack)]; };
  std::vector<const std::uint8_t*> window(rows.count);
  std::vector<std::uint8_t> bytes(row_bytes + kSlack);

  for (Index y = 0, next = 0; y < down.targets; ++y) {
    for (next = std::max(next, rows.first[y]); next < rows.first[y] + rows.count; ++next) {
      const std::uint8_t* source = patch.row(next);
      std::int32_t* wide = widened.data();
      for (Index i = 0; i < source_bytes; i += lanes())
        hn::StoreU(load_bytes(source + i), Integers(), wide + i);
      std::int32_t* summed = sums.data();
      with_tap_count(columns.count, [&](auto count) HWY_ATTR {
        blend_columns(wide, patch.channels, count, columns, summed);
      });
      std::uint8_t* resized = in_ring(next);
      for (Index i = 0; i < row_bytes; i += lanes())
        store_bytes(hn::LoadU(Integers(), summed + i), resized + i);
    }
    for (Index tap = 0; tap < rows.count; ++tap) window[tap] = in_ring(rows.first[y] + tap);
    with_tap_count(rows.count, [&](auto count) HWY_ATTR {
      blend_rows(window.data(), count, &rows.weights[y * count], row_bytes, bytes.data());
    });
    std::memcpy(pixels + y * row_bytes, bytes.data(), row_bytes);
  }
}

}  // namespace trainerd::inline data::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainerd::inline data {

HWY_EXPORT(filter_exactly);

void resize_exactly(const Patch& patch, const Resampling& rows, const Resampling& columns,
                    bool mirror, Pixels pixels) {
  HWY_DYNAMIC_DISPATCH(filter_exactly)
  (patch, rows.within(patch.rows), columns.within(patch.columns), mirror, pixels.data());
}

}  // namespace trainerd::inline data
#endif
