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
template <class Count>
HWY_INLINE void blend_columns(const float* HWY_RESTRICT row, Index channels, Count count,
                              const Taps& taps, float* HWY_RESTRICT blend) {
  const float* HWY_RESTRICT weights = taps.weights.data();
  for (const Index first : taps.first) {
    const float* from = row + first * channels;
    for (Index c = 0; c < 4; c += static_cast<Index>(hn::Lanes(Channels()))) {
      auto sum = hn::Mul(hn::LoadU(Channels(), from + c), hn::Set(Channels(), weights[0]));
      for (Index tap = 1; tap < count; ++tap) {
        sum = hn::MulAdd(hn::LoadU(Channels(), from + tap * channels + c),
                         hn::Set(Channels(), weights[tap]), sum);
      }
      hn::StoreU(sum, Channels(), blend + c);
    }
    weights += count;
    blend += channels;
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
  std::vector<float> vertical_pass(patch.row_bytes() + kSlack);
  std::vector<float> horizontal_pass(row_bytes + kSlack);
  std::vector<std::uint8_t> bytes(row_bytes + kSlack);
  for (Index y = 0; y < std::ssize(rows.first); ++y) {
    with_tap_count(rows.count, [&](auto count) HWY_ATTR {
      blend_rows(patch.row(rows.first[y]), patch.row_bytes(), count, &rows.weights[y * count],
                 patch.row_bytes(), vertical_pass.data());
    });
    with_tap_count(columns.count, [&](auto count) HWY_ATTR {
      blend_columns(vertical_pass.data(), patch.channels, count, columns, horizontal_pass.data());
    });
    round_to_bytes(horizontal_pass.data(), row_bytes, bytes.data());
    std::memcpy(pixels + y * row_bytes, bytes.data(), row_bytes);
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
