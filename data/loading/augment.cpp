#include "data/loading/augment.h"

#include <array>
#include <cmath>
#include <numbers>

namespace trainerd::inline data {
namespace {

constexpr int kAttempts = 10;

struct Box {
  Range columns;
  Range rows;
};

// The result is empty if none of the random boxes fits in the image.
std::optional<Box> random_box(ImageShape image, double min_area, double max_area, double max_aspect,
                              RandomStream& random, double mean_aspect = 1) {
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const double area =
        static_cast<double>(image.height * image.width) * random.between(min_area, max_area);
    const double aspect = mean_aspect * std::pow(max_aspect, random.between(-1, 1));
    const Index width = std::lround(std::sqrt(area * aspect));
    const Index height = std::lround(std::sqrt(area / aspect));
    if (width < 1 || width > image.width || height < 1 || height > image.height) continue;
    const Index left = random.below(image.width - width + 1);
    const Index top = random.below(image.height - height + 1);
    return Box{{left, left + width}, {top, top + height}};
  }
  return std::nullopt;
}

// Returns the part of the target that the image covers. Halves round to even, as in Pillow.
Box letterbox_of(ImageShape image, ImageShape target) {
  const auto real = [](Index value) { return static_cast<double>(value); };
  const auto centred = [&](double length, Index room) -> Range {
    const Index size = std::clamp<Index>(std::lrint(length), 1, room);
    const Index begin = std::lrint(real(room - size) / 2);
    return {begin, begin + size};
  };
  return {centred(real(image.width) / real(image.height) * real(target.height), target.width),
          centred(real(image.height) / real(image.width) * real(target.width), target.height)};
}

Region letterbox_region(ImageShape image, ImageShape target, double fraction) {
  const auto axis = [fraction](Index source, Range covered, Index wanted) {
    const double kept = static_cast<double>(source) * fraction;
    const double stride = kept / static_cast<double>(covered.size());
    const double margin = (static_cast<double>(source) - kept) / 2;
    return std::pair(margin - static_cast<double>(covered.begin) * stride,
                     static_cast<double>(wanted) * stride);
  };
  const Box box = letterbox_of(image, target);
  const auto [left, across] = axis(image.width, box.columns, target.width);
  const auto [top, down] = axis(image.height, box.rows, target.height);
  return {left, top, across, down};
}

Pixels row_of(ImageShape shape, Pixels pixels, Index y, Range columns) {
  return pixels.subspan((y * shape.width + columns.begin) * shape.channels,
                        columns.size() * shape.channels);
}

// This samples Beta(alpha, alpha) by Jöhnk's method, in logarithms since a small alpha underflows.
double symmetric_beta(double alpha, RandomStream& random) {
  while (true) {
    const double x = std::log(random.between(0, 1)) / alpha;
    const double y = std::log(random.between(0, 1)) / alpha;
    if (std::exp(x) + std::exp(y) <= 1) return 1 / (1 + std::exp(y - x));
  }
}

using Matrix = std::array<std::array<float, 3>, 3>;
constexpr std::array<double, 3> kLuma{0.299, 0.587, 0.114};

// The matrix scales and rotates the two chroma components, and applies `gain` to all three.
Matrix color_matrix(double gain, double saturation, double angle) {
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

// The caller has added 0.5, so truncation rounds to the nearest integer.
std::uint8_t truncated(float value) { return std::clamp(static_cast<int>(value), 0, 255); }

}  // namespace

Crop center_crop(ImageShape image, ImageShape target, double fraction, CropMode mode) {
  // With less oversampling, the artifacts of JPEG's DCT downscaling would show.
  constexpr double kOversampling = 2;
  if (mode == CropMode::letterbox)
    return {letterbox_region(image, target, fraction), false, kOversampling};
  const auto enlarged = [&](Index side) {
    return static_cast<Index>(static_cast<double>(side) / fraction + 1e-9);
  };
  Index width = enlarged(target.width);
  Index height = enlarged(target.height);
  if (mode != CropMode::squash) {
    if (image.width * height > image.height * width) {
      width = height * image.width / image.height;
    } else {
      height = width * image.height / image.width;
    }
  }
  const auto axis = [mode](Index source, Index resized, Index wanted) {
    const double stride = static_cast<double>(source) / static_cast<double>(resized);
    const double margin = static_cast<double>(resized - wanted) / 2;
    const double offset =
        mode == CropMode::center_floor ? std::floor(margin) : std::nearbyint(margin);
    return std::pair(offset * stride, static_cast<double>(wanted) * stride);
  };
  const auto [left, across] = axis(image.width, width, target.width);
  const auto [top, down] = axis(image.height, height, target.height);
  return {{left, top, across, down}, false, kOversampling};
}

void paint_letterbox(ImageShape image, ImageShape target, bool mirror, Color color, Pixels pixels) {
  Box box = letterbox_of(image, target);
  if (mirror) box.columns = {target.width - box.columns.end, target.width - box.columns.begin};
  if (target.channels < 3) color[0] = luma(color[0], color[1], color[2]);
  const auto paint = [&](Index y, Range columns) {
    const Pixels row = row_of(target, pixels, y, columns);
    for (Index i = 0; i < std::ssize(row); i += target.channels)
      std::copy_n(color.begin(), target.channels, &row[i]);
  };
  for (Index y = 0; y < target.height; ++y) {
    const bool is_covered = y >= box.rows.begin && y < box.rows.end;
    paint(y, {0, is_covered ? box.columns.begin : box.columns.end});
    paint(y, {box.columns.end, target.width});
  }
}

Crop random_resized_crop(ImageShape image, double min_area, RandomStream& random, double aspect) {
  constexpr double kMaxAspect = 4.0 / 3;
  const auto real = [](Index value) { return static_cast<double>(value); };
  if (const std::optional<Box> box = random_box(image, min_area, 1, kMaxAspect, random, aspect)) {
    return {{real(box->columns.begin), real(box->rows.begin), real(box->columns.size()),
             real(box->rows.size())}};
  }
  const double width = std::min(real(image.width), real(image.height) * kMaxAspect * aspect);
  const double height = std::min(real(image.height), real(image.width) * kMaxAspect / aspect);
  return {{(real(image.width) - width) / 2, (real(image.height) - height) / 2, width, height}};
}

void random_shift(ImageShape shape, Pixels pixels, Index padding, RandomStream& random) {
  const Index right = random.below(2 * padding + 1) - padding;
  const Index down = random.below(2 * padding + 1) - padding;
  std::vector<std::uint8_t> before(pixels.begin(), pixels.end());
  std::ranges::fill(pixels, 0);
  const Range columns{std::max<Index>(right, 0), shape.width + std::min<Index>(right, 0)};
  if (columns.size() <= 0) return;
  for (Index y = std::max<Index>(down, 0); y < shape.height + std::min<Index>(down, 0); ++y) {
    const Pixels from =
        row_of(shape, before, y - down, {columns.begin - right, columns.end - right});
    std::ranges::copy(from, row_of(shape, pixels, y, columns).begin());
  }
}

// All four adjustments are linear, so one pass applies them together.
void jitter_colors(ImageShape shape, Pixels pixels, const Augmentation& options,
                   RandomStream& random) {
  const auto factor = [&] { return 1 + random.between(-1, 1) * options.color_jitter; };
  const double brightness = factor();
  const double contrast = factor();
  const double saturation = factor();
  const double angle = 2 * std::numbers::pi * options.hue_jitter * random.between(-1, 1);
  const auto gain = static_cast<float>(brightness * contrast);
  const auto offset =
      static_cast<float>(brightness * (1 - contrast) * mean_luma(shape, pixels) + 0.5);
  if (shape.channels != 3) {
    for (std::uint8_t& value : pixels) value = truncated(gain * static_cast<float>(value) + offset);
    return;
  }
  const Matrix matrix = color_matrix(gain, saturation, angle);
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

void random_erase(ImageShape shape, Pixels pixels, RandomStream& random) {
  const std::optional<Box> box = random_box(shape, 0.02, 1.0 / 3, 3.3, random);
  if (!box) return;
  for (Index y = box->rows.begin; y < box->rows.end; ++y) {
    for (std::uint8_t& value : row_of(shape, pixels, y, box->columns)) value = random.bits();
  }
}

SampleMixer::SampleMixer(ImageShape shape, const Augmentation& options, RandomStream& random)
    : shape_(shape), is_cutmix_(options.cutmix > 0 && (options.mixup == 0 || random.chance(0.5))) {
  const double fraction = symmetric_beta(is_cutmix_ ? options.cutmix : options.mixup, random);
  other_share_ = static_cast<float>(fraction);
  if (!is_cutmix_) return;
  const auto random_span = [&](Index length) -> Range {
    const Index half = std::lround(static_cast<double>(length) * std::sqrt(fraction) / 2);
    const Index center = random.below(length);
    return {std::max<Index>(center - half, 0), std::min(center + half, length)};
  };
  columns_ = random_span(shape.width);
  rows_ = random_span(shape.height);
  other_share_ = static_cast<float>(columns_.size() * rows_.size()) /
                 static_cast<float>(shape.width * shape.height);
}

void SampleMixer::apply(Pixels first, Pixels second) const {
  if (is_cutmix_) {
    for (Index y = rows_.begin; y < rows_.end; ++y) {
      const Pixels row = row_of(shape_, first, y, columns_);
      std::swap_ranges(row.begin(), row.end(), row_of(shape_, second, y, columns_).begin());
    }
    return;
  }
  const auto fraction = static_cast<std::uint16_t>(std::lround(other_share_ * 256));
  for (std::size_t i = 0; i < first.size(); ++i) {
    const std::uint16_t a = first[i];
    const std::uint16_t b = second[i];
    first[i] = static_cast<std::uint16_t>(a * (256 - fraction) + b * fraction + 128) >> 8;
    second[i] = static_cast<std::uint16_t>(b * (256 - fraction) + a * fraction + 128) >> 8;
  }
}

}  // namespace trainerd::inline data
