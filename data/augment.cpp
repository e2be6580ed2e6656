#include "data/augment.h"

#include <array>
#include <cmath>
#include <numbers>

namespace trainerd {
namespace {

constexpr int kAttempts = 10;

struct Box {
  Range columns;
  Range rows;
};

// With an area and an aspect in these ranges, if one fits.
std::optional<Box> random_box(ImageShape image, double least_area, double most_area,
                              double most_aspect, Draws& draws) {
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const double area =
        static_cast<double>(image.height * image.width) * draws.between(least_area, most_area);
    const double aspect = std::pow(most_aspect, draws.between(-1, 1));
    const Index width = std::lround(std::sqrt(area * aspect));
    const Index height = std::lround(std::sqrt(area / aspect));
    if (width < 1 || width > image.width || height < 1 || height > image.height) continue;
    const Index left = draws.below(image.width - width + 1);
    const Index top = draws.below(image.height - height + 1);
    return Box{{left, left + width}, {top, top + height}};
  }
  return std::nullopt;
}

Pixels row_of(ImageShape shape, Pixels pixels, Index y, Range columns) {
  return pixels.subspan((y * shape.width + columns.begin) * shape.channels,
                        columns.size() * shape.channels);
}

// Jöhnk's method, in logarithms because a small alpha underflows.
double symmetric_beta(double alpha, Draws& draws) {
  while (true) {
    const double x = std::log(draws.between(0, 1)) / alpha;
    const double y = std::log(draws.between(0, 1)) / alpha;
    if (std::exp(x) + std::exp(y) <= 1) return 1 / (1 + std::exp(y - x));
  }
}

using Matrix = std::array<std::array<float, 3>, 3>;
constexpr std::array<double, 3> kLuma{0.299, 0.587, 0.114};

// Keeps the luma, and scales and turns the two colour differences.
Matrix colour_matrix(double gain, double saturation, double angle) {
  constexpr double kBlueSpan = 2 * (1 - kLuma[2]);
  constexpr double kRedSpan = 2 * (1 - kLuma[0]);
  Matrix matrix{};
  for (int from = 0; from < 3; ++from) {
    const double y = kLuma[from];
    const double u = ((from == 2 ? 1 : 0) - y) / kBlueSpan * saturation;
    const double v = ((from == 0 ? 1 : 0) - y) / kRedSpan * saturation;
    const double blue = y + (u * std::cos(angle) - v * std::sin(angle)) * kBlueSpan;
    const double red = y + (u * std::sin(angle) + v * std::cos(angle)) * kRedSpan;
    const double green = (y - kLuma[0] * red - kLuma[2] * blue) / kLuma[1];
    matrix[0][from] = static_cast<float>(gain * red);
    matrix[1][from] = static_cast<float>(gain * green);
    matrix[2][from] = static_cast<float>(gain * blue);
  }
  return matrix;
}

double mean_luma(ImageShape shape, Pixels pixels) {
  Index sum = 0;
  for (Index i = 0; i < shape.size(); i += shape.channels) {
    sum += shape.channels < 3 ? pixels[i] : luma(pixels[i], pixels[i + 1], pixels[i + 2]);
  }
  return static_cast<double>(sum) / static_cast<double>(shape.height * shape.width);
}

// Takes a value to which a half was added.
std::uint8_t truncated(float value) { return std::clamp(static_cast<int>(value), 0, 255); }

}  // namespace

Crop centre_crop(ImageShape image, ImageShape target, double share) {
  const auto enlarged = [&](Index side) {
    return static_cast<Index>(static_cast<double>(side) / share + 1e-9);
  };
  Index width = enlarged(target.width);
  Index height = enlarged(target.height);
  if (image.width * height > image.height * width) {
    width = height * image.width / image.height;
  } else {
    height = width * image.height / image.width;
  }
  const auto axis = [](Index source, Index resized, Index wanted) {
    const double stride = static_cast<double>(source) / static_cast<double>(resized);
    return std::pair(std::nearbyint(static_cast<double>(resized - wanted) / 2) * stride,
                     static_cast<double>(wanted) * stride);
  };
  const auto [left, across] = axis(image.width, width, target.width);
  const auto [top, down] = axis(image.height, height, target.height);
  // With less detail than this, the DCT's own filter would show.
  return {{left, top, across, down}, false, 2};
}

Crop random_resized_crop(ImageShape image, double least_area, Draws& draws) {
  constexpr double kMostAspect = 4.0 / 3;
  const auto real = [](Index value) { return static_cast<double>(value); };
  if (const std::optional<Box> box = random_box(image, least_area, 1, kMostAspect, draws)) {
    return {{real(box->columns.begin), real(box->rows.begin), real(box->columns.size()),
             real(box->rows.size())}};
  }
  const double width = std::min(real(image.width), real(image.height) * kMostAspect);
  const double height = std::min(real(image.height), real(image.width) * kMostAspect);
  return {{(real(image.width) - width) / 2, (real(image.height) - height) / 2, width, height}};
}

void shift(ImageShape shape, Pixels pixels, Index most_steps, Draws& draws) {
  const Index right = draws.below(2 * most_steps + 1) - most_steps;
  const Index down = draws.below(2 * most_steps + 1) - most_steps;
  std::vector<std::uint8_t> before(pixels.begin(), pixels.end());
  std::fill(pixels.begin(), pixels.end(), 0);
  const Range columns{std::max<Index>(right, 0), shape.width + std::min<Index>(right, 0)};
  if (columns.size() <= 0) return;
  for (Index y = std::max<Index>(down, 0); y < shape.height + std::min<Index>(down, 0); ++y) {
    const Pixels from =
        row_of(shape, before, y - down, {columns.begin - right, columns.end - right});
    std::copy(from.begin(), from.end(), row_of(shape, pixels, y, columns).begin());
  }
}

// All four changes are linear, so they make one pass together.
void jitter_colours(ImageShape shape, Pixels pixels, const Augmentation& options, Draws& draws) {
  const auto factor = [&] { return 1 + draws.between(-1, 1) * options.colour_jitter; };
  const double brightness = factor();
  const double contrast = factor();
  const double saturation = factor();
  const double angle = 2 * std::numbers::pi * options.hue_jitter * draws.between(-1, 1);
  const auto gain = static_cast<float>(brightness * contrast);
  const auto offset =
      static_cast<float>(brightness * (1 - contrast) * mean_luma(shape, pixels) + 0.5);
  if (shape.channels != 3) {
    for (std::uint8_t& value : pixels) value = truncated(gain * static_cast<float>(value) + offset);
    return;
  }
  const Matrix matrix = colour_matrix(gain, saturation, angle);
  for (Index i = 0; i < shape.size(); i += 3) {
    const float red = pixels[i];
    const float green = pixels[i + 1];
    const float blue = pixels[i + 2];
    for (int c = 0; c < 3; ++c) {
      pixels[i + c] =
          truncated(matrix[c][0] * red + matrix[c][1] * green + matrix[c][2] * blue + offset);
    }
  }
}

void erase(ImageShape shape, Pixels pixels, Draws& draws) {
  const std::optional<Box> box = random_box(shape, 0.02, 1.0 / 3, 3.3, draws);
  if (!box) return;
  for (Index y = box->rows.begin; y < box->rows.end; ++y) {
    for (std::uint8_t& value : row_of(shape, pixels, y, box->columns)) value = draws.bits();
  }
}

Mixture::Mixture(ImageShape shape, const Augmentation& options, Draws& draws)
    : shape_(shape), is_cut_(options.cutmix > 0 && (options.mixup == 0 || draws.chance(0.5))) {
  const double share = symmetric_beta(is_cut_ ? options.cutmix : options.mixup, draws);
  other_share_ = static_cast<float>(share);
  if (!is_cut_) return;
  const auto stretch = [&](Index length) -> Range {
    const Index half = std::lround(static_cast<double>(length) * std::sqrt(share) / 2);
    const Index centre = draws.below(length);
    return {std::max<Index>(centre - half, 0), std::min(centre + half, length)};
  };
  columns_ = stretch(shape.width);
  rows_ = stretch(shape.height);
  other_share_ = static_cast<float>(columns_.size() * rows_.size()) /
                 static_cast<float>(shape.width * shape.height);
}

void Mixture::apply(Pixels first, Pixels second) const {
  if (is_cut_) {
    for (Index y = rows_.begin; y < rows_.end; ++y) {
      const Pixels row = row_of(shape_, first, y, columns_);
      std::swap_ranges(row.begin(), row.end(), row_of(shape_, second, y, columns_).begin());
    }
    return;
  }
  const auto share = static_cast<std::uint16_t>(std::lround(other_share_ * 256));
  for (std::size_t i = 0; i < first.size(); ++i) {
    const std::uint16_t a = first[i];
    const std::uint16_t b = second[i];
    first[i] = static_cast<std::uint16_t>(a * (256 - share) + b * share + 128) >> 8;
    second[i] = static_cast<std::uint16_t>(b * (256 - share) + a * share + 128) >> 8;
  }
}

}  // namespace trainerd
