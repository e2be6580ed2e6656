#include "data/image/raster.h"

#include <algorithm>

namespace trainerd::inline data {
namespace {

constexpr std::pair<Index, Index> kFullRange{0, 65'535};

int to_byte(std::uint8_t sample, std::pair<Index, Index> /*range*/) { return sample; }

int to_byte(std::uint16_t sample, std::pair<Index, Index> range) {
  const auto [low, high] = range;
  const auto above_low = static_cast<int>(std::clamp<Index>(sample, low, high) - low);
  const auto span = static_cast<int>(high - low);
  return (above_low * 255 + span / 2) / span;
}

// The raster and the options are copies, because a write to `to` might otherwise change them.
template <class Sample>
void convert_row(const Raster raster, const PixelOptions options, const Sample* from, Index count,
                 Index channels, std::uint8_t* to) {
  const std::pair<Index, Index> range = options.range.value_or(kFullRange);
  const Index color_step = raster.colors == 3 ? raster.channel_step : 0;
  const bool is_premultiplied = raster.alpha == Raster::Alpha::premultiplied;
  const bool blends = raster.alpha != Raster::Alpha::none && options.background;
  for (Index x = 0; x < count; ++x, from += raster.pixel_step, to += channels) {
    std::array<int, 3> color{to_byte(from[0], range), to_byte(from[color_step], range),
                             to_byte(from[2 * color_step], range)};
    if (raster.is_white_zero) color.fill(255 - color[0]);
    if (is_premultiplied || blends) {
      const int alpha = to_byte(from[raster.colors * raster.channel_step], kFullRange);
      for (int c = 0; c < 3; ++c) {
        if (is_premultiplied && alpha > 0) color[c] = std::min(color[c] * 255 / alpha, 255);
        if (!blends) continue;
        color[c] = (color[c] * alpha + (*options.background)[c] * (255 - alpha) + 127) / 255;
      }
    }
    if (channels == 1) {
      to[0] = luma(color[0], color[1], color[2]);
    } else {
      for (int c = 0; c < 3; ++c) to[c] = static_cast<std::uint8_t>(color[c]);
    }
  }
}

}  // namespace

Index PixelOptions::channels_of(bool has_color, bool has_alpha) const {
  const bool is_tinted =
      has_alpha && background && std::ranges::count(*background, (*background)[0]) != 3;
  return has_color || is_tinted ? 3 : 1;
}

Raster Raster::of_rgba(const void* samples, Index width, bool has_alpha) {
  return {.samples = samples,
          .alpha = has_alpha ? Alpha::straight : Alpha::none,
          .row_step = 4 * width,
          .pixel_step = 4};
}

void Raster::convert(const PixelOptions& options, Range columns, Range rows, Index channels,
                     Patch& patch) const {
  patch.reset(columns, rows, channels);
  for (Index y = 0; y < rows.size(); ++y) {
    const Index first = (rows.begin + y) * row_step + columns.begin * pixel_step;
    if (is_16_bit) {
      convert_row(*this, options, static_cast<const std::uint16_t*>(samples) + first,
                  columns.size(), channels, patch.row(y));
    } else {
      convert_row(*this, options, static_cast<const std::uint8_t*>(samples) + first, columns.size(),
                  channels, patch.row(y));
    }
  }
}

}  // namespace trainerd::inline data
