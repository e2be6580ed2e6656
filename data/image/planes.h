#pragma once

#include "base/memory.h"
#include "base/pixel_scaling.h"
#include "data/image/image.h"
#include "data/image/taps.h"

namespace trainerd {

// Turns a slice's pixels into a model's input, on the processor.
class Planes {
 public:
  struct Options {
    ImageShape source;
    ImageShape target;  // With the source's channels. Other sides are resized, with no rounding.
    Index most_samples = 0;
    PixelScaling scaling{};

    // With the pixels.
    Index memory_bytes() const {
      return most_samples * (source.size() + target.size() * kFloatBytes);
    }
  };

  explicit Planes(const Options& options);

  // NCHW, and valid until the next call.
  const float* of(const std::uint8_t* pixels, Index count);

 private:
  void resize(const std::uint8_t* pixels, float* image) const;

  Options options_;
  Taps rows_;
  Taps columns_;
  Pages images_;
};

}  // namespace trainerd
