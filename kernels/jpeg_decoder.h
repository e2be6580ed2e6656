// A JpegDecoder decodes and crops images on a GPU while that GPU trains (--decode=gpu).
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "kernels/op.h"

namespace trainerd::inline kernels {

// A crop is measured in pixels, and may begin or end in the middle of one.
struct CropBox {
  float left = 0;
  float top = 0;
  float width = 0;
  float height = 0;
  bool mirror = false;
  bool is_bicubic = false;
};

struct JpegTask {
  std::string_view bytes;
  Index height = 0;
  Index width = 0;
  CropBox crop;
  bool is_done = false;
};

class JpegDecoder {
 public:
  // The scratch holds the uncropped images. nvJPEG allocates the rest of kDeviceBytes.
  static constexpr Index kScratchBytes = Index{256} << 20;
  static constexpr Index kDeviceBytes = 4 * kScratchBytes;

  virtual ~JpegDecoder() = default;

  // The RGB pixels are in the host's memory until the next call. A task that the GPU cannot decode
  // is left with `is_done` false.
  virtual std::span<const std::uint8_t> decode(std::span<JpegTask> tasks) = 0;
};

}  // namespace trainerd::inline kernels
