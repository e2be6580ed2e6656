#include "daemon/gpu/decoding.h"

#include "base/error.h"
#include "base/parallel.h"

namespace trainerd {
namespace {

// Decoders differ in how they round and how they interpolate colours.
constexpr double kMostMeanError = 8;
constexpr Index kComparedImages = 16;

class Decoding {
 public:
  Decoding(const Device& device, ImageShape target, Index most_samples)
      : target_(target),
        decoder_(device.make_jpeg_decoder(
            {most_samples, target.channels, target.height, target.width})) {}

  void run(std::span<DecodeOffer> offers) {
    std::vector<JpegTask> tasks;
    for (const DecodeOffer& offer : offers) {
      const Region& region = offer.crop.region;
      tasks.push_back({offer.image->bytes,
                       offer.stored.height,
                       offer.stored.width,
                       {static_cast<float>(region.left), static_cast<float>(region.top),
                        static_cast<float>(region.width), static_cast<float>(region.height),
                        offer.crop.mirror}});
    }
    const std::span<const std::uint8_t> pixels = decoder_->decode(tasks);
    parallel_for(std::ssize(offers), [&](Index n) {
      offers[n].is_done = tasks[n].is_done;
      if (!tasks[n].is_done) return;
      std::copy_n(&pixels[n * target_.size()], target_.size(), offers[n].pixels.begin());
    });
    if (!is_compared_) compare(offers.first(std::min(kComparedImages, std::ssize(offers))));
  }

 private:
  void compare(std::span<const DecodeOffer> offers) {
    std::vector<std::uint8_t> expected(target_.size());
    double error = 0;
    double values = 0;
    for (const DecodeOffer& offer : offers) {
      if (!offer.is_done) continue;
      try {
        decode(*open_image(*offer.image), {offer.crop.region, offer.crop.mirror, 2}, target_,
               expected);
      } catch (const BadRecord&) {
        continue;
      }
      for (Index i = 0; i < target_.size(); ++i) error += std::abs(expected[i] - offer.pixels[i]);
      values += static_cast<double>(target_.size());
    }
    is_compared_ = values > 0;
    if (error <= kMostMeanError * values) return;
    throw Failure(
        "the GPU's decoded images are {:.0f} grey levels from the processor's. Use --decode=cpu",
        error / values);
  }

  ImageShape target_;
  std::unique_ptr<JpegDecoder> decoder_;
  bool is_compared_ = false;
};

}  // namespace

Accelerator make_device_decoding(const Device& device, ImageShape target, Index most_samples) {
  return [decoding = std::make_shared<Decoding>(device, target, most_samples)](
             std::span<DecodeOffer> offers) { decoding->run(offers); };
}

}  // namespace trainerd
