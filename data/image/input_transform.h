// InputTransform turns a slice's uint8 pixels into a model's float input on the CPU, as
// torchvision's ToTensor and Normalize do.

#pragma once

#include "base/memory.h"
#include "data/image/resize.h"

namespace trainerd::inline data {

class InputTransform {
 public:
  struct Options {
    ImageShape source;
    ImageShape target;  // It has the source's channels. If its size differs, images are resized.
    Index max_samples = 0;
    PixelScaling scaling{};

    // The total includes the caller's uint8 pixels.
    Index memory_bytes() const {
      return max_samples * (source.size() + target.size() * kFloatBytes);
    }
  };

  explicit InputTransform(const Options& options);

  // The result is in NCHW order, and is valid until the next call.
  const float* apply(const std::uint8_t* pixels, Index count);

 private:
  void resize(const std::uint8_t* pixels, float* image) const;

  Options options_;
  Taps rows_;
  Taps columns_;
  Pages images_;
};

}  // namespace trainerd::inline data
