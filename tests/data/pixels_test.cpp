// The end-to-end tests compare these kernels with Pillow, but only on the best instruction set.

#include <hwy/targets.h>

#include <algorithm>
#include <vector>

#include "base/random.h"
#include "data/image/decode.h"
#include "data/image/warp.h"
#include "tests/support/catch.h"

namespace trainerd {
namespace {

using Bytes = std::vector<std::uint8_t>;

Bytes noise(ImageShape shape) {
  RandomStream draws({1});
  Bytes pixels(shape.size());
  for (std::uint8_t& value : pixels) value = draws.bits();
  return pixels;
}

Bytes resized(ImageShape shape, const Bytes& pixels, const Crop& crop, ImageShape target) {
  const StoredImage image{{pixels.begin(), pixels.end()}, shape};
  Bytes result(target.size());
  decode(*open_image(image), crop, target, result);
  return result;
}

}  // namespace

TEST_CASE("exact resizes and warps give the same bytes on every instruction set") {
  const auto results = [] {
    std::vector<Bytes> all;
    for (const Interpolation filter : {Interpolation::bilinear, Interpolation::bicubic}) {
      for (const ImageShape shape : {ImageShape{1, 29, 37}, {2, 1, 50}, {3, 29, 37}, {4, 40, 3}}) {
        const Region whole{0, 0, static_cast<double>(shape.width),
                           static_cast<double>(shape.height)};
        for (const Index side : {1, 11, 45}) {
          all.push_back(resized(shape, noise(shape), {whole, side == 11, 1, filter, true},
                                {shape.channels, side, side}));
        }
        all.push_back(noise(shape));
        warp(shape, all.back(), AffineMap::rotation(shape, 20), filter, {1, 2, 3, 4});
      }
    }
    return all;
  };
  const std::vector<Bytes> best = results();
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    INFO(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    CHECK((results() == best));
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST_CASE("the resize of a random crop is within rounding of the exact one") {
  constexpr ImageShape kSource{3, 60, 83};
  Bytes pixels = noise(kSource);
  // Only the exact resize would clip an overshoot between its two passes.
  for (std::uint8_t& value : pixels) value = 64 + value / 2;
  for (const Interpolation filter : {Interpolation::bilinear, Interpolation::bicubic}) {
    for (const Index side : {5, 24, 29, 33, 39, 48, 100}) {
      Crop crop{{7, 0, 55, 48}, side % 2 == 1, 1, filter};
      const Bytes fast = resized(kSource, pixels, crop, {3, side, side});
      crop.is_exact = true;
      const Bytes exact = resized(kSource, pixels, crop, {3, side, side});
      CHECK(std::ranges::equal(fast, exact, [](int a, int b) { return std::abs(a - b) <= 1; }));
    }
  }
}

}  // namespace trainerd
