// A JpegDecoder decodes and crops images on a GPU while that GPU trains (--decode=gpu).
#pragma once

#include <cstdint>
#include <optional>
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

// An ImageRegion is a rectangle of whole pixels. nvJPEG calls it a region of interest, or ROI.
struct ImageRegion {
  Range rows;
  Range columns;
};

struct JpegTask {
  enum class Decoded { nothing, region, whole };

  std::string_view bytes;
  Index height = 0;
  Index width = 0;
  CropBox crop;
  Index place = 0;  // The crop becomes this image of the micro-batch.
  // A region must hold every pixel that the crop's filter reads. If there is none, or nvJPEG
  // refuses it, the whole image is decoded.
  std::optional<ImageRegion> region{};
  Decoded decoded = Decoded::nothing;  // The decoder sets this.
};

// A decoder has its own stream, so its calls wait for its own work but not for a training step.
class JpegDecoder {
 public:
  // A decoder needs kDeviceBytes of GPU memory. kScratchBytes of that hold the decoded images
  // before they are resized, and the rest is left for nvJPEG's own allocations.
  static constexpr Index kScratchBytes = Index{256} << 20;
  static constexpr Index kDeviceBytes = 4 * kScratchBytes;

  virtual ~JpegDecoder() = default;

  // This writes each task's RGB crop to its place in `pixels`, which is in the device's memory. It
  // does not touch the place of a task that it cannot decode.
  virtual void decode(std::span<JpegTask> tasks, std::span<std::uint8_t> pixels) = 0;
  virtual void download(std::span<const std::uint8_t> pixels, std::span<std::uint8_t> to_host) = 0;
};

}  // namespace trainerd::inline kernels
