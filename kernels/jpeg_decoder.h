#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "kernels/op.h"

namespace trainerd {

// What to take of an image, in pixels. It need not begin or end at the edge of one.
struct Cutout {
  float left = 0;
  float top = 0;
  float width = 0;
  float height = 0;
  bool mirror = false;
};

struct JpegTask {
  std::string_view bytes;
  Index height = 0;
  Index width = 0;
  Cutout cutout;
  bool is_done = false;
};

// Decodes JPEGs on a device, beside its other work, and scales their cutouts to one size.
class JpegDecoder {
 public:
  // For the whole images, and then for what the library allocates for itself.
  static constexpr Index kScratchBytes = Index{256} << 20;
  static constexpr Index kDeviceBytes = 4 * kScratchBytes;

  virtual ~JpegDecoder() = default;

  // Returns RGB pixels for each task, in the host's memory and until the next call. What the
  // device refuses is not done.
  virtual std::span<const std::uint8_t> decode(std::span<JpegTask> tasks) = 0;
};

}  // namespace trainerd
