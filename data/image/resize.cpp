// Highway compiles this file once for each instruction set.

#include "data/image/resize.h"

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "data/image/resize.cpp"
#include <hwy/foreach_target.h>
// The other Highway headers must come after foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace trainerd::inline data::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, 16>;
using Bytes = hn::Rebind<std::uint8_t, Floats>;
using Channels = hn::CappedTag<float, 4>;
constexpr Index kSlack = 16;
constexpr Index kRowsTogether = 4;

struct Rows {
  explicit Rows(Index length)
      : stride(round_up(length, kSlack) + kSlack), values(kRowsTogether * stride) {}
  float* row(Index index) { return &values[index * stride]; }

  Index stride;
  std::vector<float> values;
};

HWY_INLINE Index lanes() { return static_cast<Index>(hn::Lanes(Floats())); }
HWY_INLINE hn::Vec<Floats> widened(hn::Vec<Bytes> bytes) {
  return hn::ConvertTo(Floats(), hn::PromoteTo(hn::RebindToSigned<Floats>(), bytes));
}

template <class Count>
HWY_INLINE void blend_rows(const std::uint8_t* top, Index stride, Count count,
                           const float* HWY_RESTRICT weights, Index length,
                           float* HWY_RESTRICT blend) {
  for (Index i = 0; i < length; i += lanes()) {
    auto sum = hn::Zero(Floats());
    for (Index tap = 0; tap < count; ++tap) {
      sum = hn::MulAdd(widened(hn::LoadU(Bytes(), top + tap * stride + i)),
                       hn::Set(Floats(), weights[tap]), sum);
    }
    hn::StoreU(sum, Floats(), blend + i);
  }
}

// The SIMD lanes hold one pixel's channels. The next pixel overwrites what spare lanes store.
// Several rows are blended together, so that each weight is loaded once for all of them.
template <class Count>
HWY_INLINE void blend_columns(const Rows& rows, Index channels, Count count, const Taps& taps,
                              Rows& blend) {
  const float* HWY_RESTRICT weights = taps.weights.data();
  const float* HWY_RESTRICT source = rows.values.data();
  float* HWY_RESTRICT to = blend.values.data();
  const Index from_stride = rows.stride;
  const Index to_stride = blend.stride;
  for (const Index first : taps.first) {
    for (Index c = 0; c < 4; c += static_cast<Index>(hn::Lanes(Channels()))) {
      const float* from = source + first * channels + c;
      hn::Vec<Channels> sums[kRowsTogether];  // NOLINT(modernize-avoid-c-arrays)
      for (auto& sum : sums) sum = hn::Zero(Channels());
      for (Index tap = 0; tap < count; ++tap, from += channels) {
        const auto weight = hn::Set(Channels(), weights[tap]);
#pragma GCC unroll 4
        for (Index row = 0; row < kRowsTogether; ++row)
          sums[row] =
              hn::MulAdd(hn::LoadU(Channels(), from + row * from_stride), weight, sums[row]);
      }
#pragma GCC unroll 4
      for (Index row = 0; row < kRowsTogether; ++row)
        hn::StoreU(sums[row], Channels(), to + row * to_stride + c);
    }
    weights += count;
    to += channels;
  }
}

HWY_INLINE void round_to_bytes(const float* values, Index length, std::uint8_t* bytes) {
  for (Index i = 0; i < length; i += lanes()) {
    hn::StoreU(hn::DemoteTo(Bytes(), hn::NearestInt(hn::LoadU(Floats(), values + i))), Bytes(),
               bytes + i);
  }
}

void filter(const Patch& patch, const Taps& rows, const Taps& columns, std::uint8_t* pixels) {
  const Index row_bytes = std::ssize(columns.first) * patch.channels;
  Rows vertical_pass(patch.row_bytes());
  Rows horizontal_pass(row_bytes);
  std::vector<std::uint8_t> bytes(row_bytes + kSlack);
  for (Index top = 0; top < std::ssize(rows.first); top += kRowsTogether) {
    const Index bottom = std::min<Index>(top + kRowsTogether, std::ssize(rows.first));
    with_tap_count(rows.count, [&](auto count) HWY_ATTR {
      for (Index y = top; y < bottom; ++y) {
        blend_rows(patch.row(rows.first[y]), patch.row_bytes(), count, &rows.weights[y * count],
                   patch.row_bytes(), vertical_pass.row(y - top));
      }
    });
    with_tap_count(columns.count, [&](auto count) HWY_ATTR {
      blend_columns(vertical_pass, patch.channels, count, columns, horizontal_pass);
    });
    for (Index y = top; y < bottom; ++y) {
      round_to_bytes(horizontal_pass.row(y - top), row_bytes, bytes.data());
      std::memcpy(pixels + y * row_bytes, bytes.data(), row_bytes);
    }
  }
}

void split_planes(ImageShape shape, const std::uint8_t* pixels, PixelScaling scaling,
                  float* planes) {
  const Index area = shape.height * shape.width;
  const auto store = [&](hn::Vec<Bytes> bytes, Index c, Index pixel) HWY_ATTR {
    const auto scaled = hn::Mul(widened(bytes), hn::Set(Floats(), scaling.of(c).scale));
    hn::StoreU(hn::Add(scaled, hn::Set(Floats(), scaling.of(c).offset)), Floats(),
               planes + c * area + pixel);
  };
  Index i = 0;
  for (; shape.channels == 1 && i + lanes() <= area; i += lanes()) {
    store(hn::LoadU(Bytes(), pixels + i), 0, i);
  }
  for (; shape.channels == 3 && i + lanes() <= area; i += lanes()) {
    hn::Vec<Bytes> red, green, blue;
    hn::LoadInterleaved3(Bytes(), pixels + 3 * i, red, green, blue);
    store(red, 0, i);
    store(green, 1, i);
    store(blue, 2, i);
  }
  for (; i < area; ++i) {
    for (Index c = 0; c < shape.channels; ++c) {
      planes[c * area + i] =
          static_cast<float>(pixels[i * shape.channels + c]) * scaling.of(c).scale +
          scaling.of(c).offset;
    }
  }
}

}  // namespace trainerd::inline data::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainerd::inline data {

Taps::Taps(const Resampling& axis, bool reversed)
    : count(axis.tap_count()), first(axis.targets), weights(axis.targets * count) {
  for (Index target = 0; target < axis.targets; ++target) {
    const double center = axis.center_of(reversed ? axis.targets - 1 - target : target);
    first[target] = axis.first_tap(center);
    float* own = &weights[target * count];
    float total = 0;
    for (Index i = 0; i < count; ++i)
      total += own[i] = static_cast<float>(axis.weight(first[target] + i, center));
    for (Index i = 0; i < count; ++i) own[i] /= total;
  }
}

HWY_EXPORT(filter);
HWY_EXPORT(split_planes);

void resize(const Patch& patch, const Resampling& rows, const Resampling& columns, bool mirror,
            Pixels pixels) {
  const Taps down(rows.within(patch.rows));
  const Taps across(columns.within(patch.columns), mirror);
  HWY_DYNAMIC_DISPATCH(filter)(patch, down, across, pixels.data());
}

void to_planes(ImageShape shape, const std::uint8_t* pixels, PixelScaling scaling, float* planes) {
  HWY_DYNAMIC_DISPATCH(split_planes)(shape, pixels, scaling, planes);
}

}  // namespace trainerd::inline data
#endif
