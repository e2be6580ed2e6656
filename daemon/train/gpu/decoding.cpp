#include "base/error.h"
#include "base/parallel.h"
#include "daemon/train/gpu/prefetcher.h"

namespace trainerd::train {
namespace {

// Decoders differ in how they round and how they interpolate colours.
constexpr double kMaxMeanError = 8;
constexpr std::size_t kComparedImages = 16;

// Returns false if there was no image to compare, and throws Failure if the images differ.
bool compare_with_cpu(std::span<const DecodeRequest> requests, ImageShape target) {
  std::vector<std::uint8_t> expected(target.size());
  double error = 0;
  double values = 0;
  for (const DecodeRequest& request : requests.first(std::min(kComparedImages, requests.size()))) {
    if (!request.is_done) continue;
    try {
      Crop crop = request.crop;
      crop.min_oversampling = 2;
      decode(*open_image(*request.image), crop, target, expected);
    } catch (const BadRecord&) {
      continue;
    }
    for (Index i = 0; i < target.size(); ++i) error += std::abs(expected[i] - request.pixels[i]);
    values += static_cast<double>(target.size());
  }
  if (error <= kMaxMeanError * values) return values > 0;
  throw Failure("the GPU's decoded images are {:.0f} grey levels from the CPU's. Use --decode=cpu",
                error / values);
}

}  // namespace

DeviceDecoder make_device_decoding(const Device& device, ImageShape target, Index max_samples) {
  const std::shared_ptr<JpegDecoder> decoder =
      device.make_jpeg_decoder({max_samples, target.channels, target.height, target.width});
  // Each loader gets a copy of the function, and one comparison is enough for all of them.
  const auto is_compared = std::make_shared<bool>(false);
  return [=](std::span<DecodeRequest> requests) {
    std::vector<JpegTask> tasks;
    for (const DecodeRequest& request : requests) {
      const Region& region = request.crop.region;
      tasks.push_back(
          {request.image->bytes,
           request.stored.height,
           request.stored.width,
           {static_cast<float>(region.left), static_cast<float>(region.top),
            static_cast<float>(region.width), static_cast<float>(region.height),
            request.crop.mirror, request.crop.interpolation == Interpolation::bicubic}});
    }
    const std::span<const std::uint8_t> pixels = decoder->decode(tasks);
    parallel_for(std::ssize(requests), [&](Index n) {
      requests[n].is_done = tasks[n].is_done;
      if (!tasks[n].is_done) return;
      std::copy_n(&pixels[n * target.size()], target.size(), requests[n].pixels.begin());
    });
    if (!*is_compared) *is_compared = compare_with_cpu(requests, target);
  };
}

}  // namespace trainerd::train
