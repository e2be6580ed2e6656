#include "data/loading/auto_augment.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "data/image/adjust.h"

namespace trainerd::inline data {
namespace {

using Kind = ImageOp::Kind;

// This is the Box-Muller method.
double standard_normal(RandomStream& random) {
  const double radius = std::sqrt(-2 * std::log(random.between(0, 1)));
  return radius * std::cos(random.between(0, 2 * std::numbers::pi));
}

// Resumed runs rely on the order of the draws and of the ops in both policies.
std::vector<ImageOp> draw_rand_augment(const AutoAugment& options, ImageShape shape,
                                       RandomStream& random) {
  constexpr double kMagnitudeDeviation = 0.5;
  std::vector<ImageOp> ops;
  for (Index i = 0; i < options.ops; ++i) {
    if (random.chance(0.5)) continue;
    const double magnitude = options.magnitude + kMagnitudeDeviation * standard_normal(random);
    const double strength = std::clamp(magnitude / 10, 0.0, 1.0);
    const double swing = random.chance(0.5) ? -strength : strength;
    const auto choices = std::to_array<ImageOp>({
        {Kind::autocontrast},
        {Kind::equalize},
        {Kind::invert},
        {Kind::posterize, 4 - std::floor(4 * strength)},
        {Kind::solarize, 256 - std::floor(256 * strength)},
        {Kind::solarize_add, std::floor(110 * strength)},
        {Kind::brightness, 1 + 0.9 * swing},
        {Kind::contrast, 1 + 0.9 * swing},
        {Kind::saturation, 1 + 0.9 * swing},
        {Kind::sharpness, 1 + 0.9 * swing},
        {Kind::rotate, 30 * swing},
        {Kind::shear_x, 0.3 * swing},
        {Kind::shear_y, 0.3 * swing},
        {Kind::translate_x, 0.45 * swing * static_cast<double>(shape.width)},
        {Kind::translate_y, 0.45 * swing * static_cast<double>(shape.height)},
    });
    ops.push_back(choices[random.below(std::ssize(choices))]);
  }
  return ops;
}

std::vector<ImageOp> draw_trivial_augment(RandomStream& random) {
  constexpr Index kSteps = 30;
  const auto step = static_cast<double>(random.below(kSteps + 1));
  const double swing = (random.chance(0.5) ? -step : step) / kSteps;
  const auto choices = std::to_array<ImageOp>({
      {Kind::autocontrast},
      {Kind::equalize},
      {Kind::posterize, 8 - std::round(6 * step / kSteps)},
      {Kind::solarize, 255 - 255 * step / kSteps},
      {Kind::brightness, 1 + 0.99 * swing},
      {Kind::contrast, 1 + 0.99 * swing},
      {Kind::saturation, 1 + 0.99 * swing},
      {Kind::sharpness, 1 + 0.99 * swing},
      {Kind::rotate, 135 * swing},
      {Kind::shear_x, 0.99 * swing},
      {Kind::shear_y, 0.99 * swing},
      {Kind::translate_x, std::trunc(32 * swing)},
      {Kind::translate_y, std::trunc(32 * swing)},
  });
  // One more choice leaves the image as it is.
  const Index choice = random.below(std::ssize(choices) + 1);
  if (choice == std::ssize(choices)) return {};
  return {choices[choice]};
}

}  // namespace

void ImageOp::apply(ImageShape shape, Pixels pixels, Interpolation interpolation,
                    Color fill) const {
  const auto factor = static_cast<float>(amount);
  const auto warp_by = [&](const AffineMap& map) { warp(shape, pixels, map, interpolation, fill); };
  switch (kind) {
    case Kind::autocontrast:
      return autocontrast(shape, pixels);
    case Kind::equalize:
      return equalize(shape, pixels);
    case Kind::invert:
      return solarize(pixels, 0);
    case Kind::posterize:
      return posterize(pixels, static_cast<int>(amount));
    case Kind::solarize:
      return solarize(pixels, amount);
    case Kind::solarize_add:
      return solarize_add(pixels, static_cast<int>(amount));
    case Kind::brightness:
      return adjust_brightness(pixels, factor);
    case Kind::contrast:
      return adjust_contrast(shape, pixels, factor);
    case Kind::saturation:
      return adjust_saturation(shape, pixels, factor);
    case Kind::sharpness:
      return adjust_sharpness(shape, pixels, factor);
    case Kind::rotate:
      return warp_by(AffineMap::rotation(shape, amount));
    case Kind::shear_x:
      return warp_by({.xy = amount});
    case Kind::shear_y:
      return warp_by({.yx = amount});
    case Kind::translate_x:
      return warp_by({.x0 = amount});
    case Kind::translate_y:
      return warp_by({.y0 = amount});
  }
}

std::vector<ImageOp> draw_ops(const AutoAugment& options, ImageShape shape, RandomStream& random) {
  switch (options.policy) {
    case AutoAugment::Policy::rand_augment:
      return draw_rand_augment(options, shape, random);
    case AutoAugment::Policy::trivial_augment:
      return draw_trivial_augment(random);
    case AutoAugment::Policy::none:
      break;
  }
  return {};
}

}  // namespace trainerd::inline data
