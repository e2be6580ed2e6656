// This file connects a loader to the GPU's JPEG decoder, and checks that decoder on the run's first
// images before it trusts it.

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/train/gpu/prefetcher.h"
#include "data/image/resampling.h"

namespace trainerd::train {
namespace {

using Decoded = JpegTask::Decoded;

constexpr Index kComparedImages = 16;
// Decoders differ in how they round and how they interpolate colours.
constexpr double kMaxMeanError = 8;
// A region and its whole image come from the same decoder, so at most their rounding may differ.
constexpr int kMaxRegionError = 1;

// Returns the pixels to decode along one axis of a resize.
Range range_to_decode(const Resampling& axis) {
  // nvJPEG before 13.2 interpolates wrong colours in the outermost pixel of a region. The second
  // pixel is for the GPU's filter, whose positions are rounded to floats.
  constexpr Index kMargin = 2;
  // nvJPEG needs an offset that splits no subsampled pixel. This splits no block of the JPEG
  // either.
  constexpr Index kAlignment = 16;
  const Range filtered = axis.source_range();
  return {std::max<Index>(filtered.begin - kMargin, 0) / kAlignment * kAlignment,
          std::min(round_up(filtered.end + kMargin, kAlignment), axis.length)};
}

// The result is empty if the crop needs the whole image.
std::optional<ImageRegion> region_to_decode(const DecodeRequest& request, ImageShape target) {
  const auto& [left, top, width, height] = request.crop.region;
  const ImageShape image = request.stored;
  const Interpolation filter = request.crop.interpolation;
  const Range rows = range_to_decode({top, height, image.height, target.height, filter});
  const Range columns = range_to_decode({left, width, image.width, target.width, filter});
  if (rows.size() == image.height && columns.size() == image.width) return std::nullopt;
  return ImageRegion{rows, columns};
}

JpegTask whole_image_task(const DecodeRequest& request) {
  const Region& region = request.crop.region;
  return {request.image->bytes,
          request.stored.height,
          request.stored.width,
          {static_cast<float>(region.left), static_cast<float>(region.top),
           static_cast<float>(region.width), static_cast<float>(region.height), request.crop.mirror,
           request.crop.interpolation == Interpolation::bicubic},
          request.place};
}

class CheckedDecoder {
 public:
  CheckedDecoder(const Device& device, ImageShape target, Index max_samples)
      : decoder_(
            device.make_jpeg_decoder({max_samples, target.channels, target.height, target.width})),
        target_(target) {}
  CheckedDecoder(const CheckedDecoder&) = delete;
  CheckedDecoder& operator=(const CheckedDecoder&) = delete;
  ~CheckedDecoder() { log_counts(); }

  void decode(DecodeBatch& batch) {
    // Each rank tests regions on its own images. With --deterministic, no bit may depend on that.
    if (regions_ == Regions::untested && !batch.is_deterministic) regions_ = test_regions(batch);
    std::vector<JpegTask> tasks;
    for (const DecodeRequest& request : batch.requests) {
      JpegTask& task = tasks.emplace_back(whole_image_task(request));
      if (regions_ == Regions::used) task.region = region_to_decode(request, target_);
    }
    decoder_->decode(tasks, batch.on_device);
    for (std::size_t n = 0; n < tasks.size(); ++n) {
      batch.requests[n].is_done = tasks[n].decoded != Decoded::nothing;
    }
    const Index decoded = std::ranges::count(batch.requests, true, &DecodeRequest::is_done);
    if (decoded > 0) serve_host(batch);
    images_ += std::ssize(batch.on_host) / target_.size();
    offered_images_ += std::ssize(tasks);
    decoded_images_ += decoded;
    decoded_regions_ += std::ranges::count(tasks, Decoded::region, &JpegTask::decoded);
  }

 private:
  enum class Regions { untested, used, unused };

  // This downloads the decoded images if the CPU has to compare or to change them.
  void serve_host(const DecodeBatch& batch) {
    if (is_compared_ && batch.host_flags.empty()) return;
    decoder_->download(batch.on_device, batch.on_host);
    if (!is_compared_) is_compared_ = compare_with_cpu(batch);
    if (batch.host_flags.empty() || std::exchange(has_logged_round_trip_, true)) return;
    log_info(fmt::format(
        "decoded images go from the GPU to the host and back, because the CPU applies {}",
        join(batch.host_flags, ", ")));
  }

  // Returns false if there was no image to compare, and throws Failure if the images differ.
  bool compare_with_cpu(const DecodeBatch& batch) const {
    std::vector<std::uint8_t> expected(target_.size());
    double error = 0;
    Index images = 0;
    for (const DecodeRequest& request : batch.requests) {
      if (!request.is_done || images == kComparedImages) continue;
      try {
        Crop crop = request.crop;
        crop.min_oversampling = 2;
        data::decode(*open_image(*request.image), crop, target_, expected);
      } catch (const BadRecord&) {
        continue;
      }
      const Pixels actual = batch.on_host.subspan(request.place * target_.size());
      for (Index i = 0; i < target_.size(); ++i) error += std::abs(expected[i] - actual[i]);
      ++images;
    }
    const auto values = static_cast<double>(images * target_.size());
    if (error <= kMaxMeanError * values) return images > 0;
    throw Failure(
        "the GPU's decoded images are {:.0f} grey levels from the CPU's. Use --decode=cpu",
        error / values);
  }

  // This decodes some images both as regions and whole. It overwrites the batch's pixels.
  Regions test_regions(const DecodeBatch& batch) {
    std::vector<JpegTask> regions;
    std::vector<JpegTask> wholes;
    for (const DecodeRequest& request : batch.requests) {
      JpegTask task = whole_image_task(request);
      task.place = std::ssize(regions);
      const std::optional<ImageRegion> region = region_to_decode(request, target_);
      if (!region || task.place == kComparedImages) continue;
      wholes.push_back(task);
      regions.emplace_back(task).region = region;
    }
    const std::vector<std::uint8_t> actual = decode_to_host(regions, batch);
    if (std::ranges::count(regions, Decoded::whole, &JpegTask::decoded) > 0) {
      log_info("nvJPEG refuses regions on this GPU, so it decodes whole images");
      return Regions::unused;
    }
    const std::vector<std::uint8_t> expected = decode_to_host(wholes, batch);
    std::optional<int> error;
    for (Index n = 0; n < std::ssize(regions); ++n) {
      if (regions[n].decoded == Decoded::nothing || wholes[n].decoded == Decoded::nothing) continue;
      for (Index i = n * target_.size(); i < (n + 1) * target_.size(); ++i) {
        error = std::max(error.value_or(0), std::abs(expected[i] - actual[i]));
      }
    }
    if (!error) return Regions::untested;
    if (*error <= kMaxRegionError) return Regions::used;
    log_warning_from_any_rank(
        fmt::format("nvJPEG's regions are up to {} grey levels from its whole images, so it "
                    "decodes whole images",
                    *error));
    return Regions::unused;
  }

  std::vector<std::uint8_t> decode_to_host(std::span<JpegTask> tasks, const DecodeBatch& batch) {
    const Index bytes = std::ssize(tasks) * target_.size();
    decoder_->decode(tasks, batch.on_device);
    decoder_->download(batch.on_device.first(bytes), batch.on_host);
    return {batch.on_host.begin(), batch.on_host.begin() + bytes};
  }

  // scripts/gpu-check parses the line with the counts, up to its comma.
  void log_counts() const {
    if (images_ == 0) return;
    log_info(fmt::format("the GPU decoded {} of {} images, {} of them only around the crop",
                         decoded_images_, images_, decoded_regions_));
    if (decoded_images_ > 0) return;
    log_warning_from_any_rank(fmt::format("nvJPEG decoded no image, because {}. Use --decode=cpu",
                                          offered_images_ == 0 ? "none is an upright baseline JPEG"
                                                               : "all were too large or refused"));
  }

  std::unique_ptr<JpegDecoder> decoder_;
  ImageShape target_;
  Regions regions_ = Regions::untested;
  bool is_compared_ = false;
  bool has_logged_round_trip_ = false;
  Index images_ = 0;
  Index offered_images_ = 0;
  Index decoded_images_ = 0;
  Index decoded_regions_ = 0;
};

}  // namespace

DeviceDecoder make_device_decoding(const Device& device, ImageShape target, Index max_samples) {
  // Each loader gets a copy of the function, and all copies share the checks and the counts.
  const auto decoder = std::make_shared<CheckedDecoder>(device, target, max_samples);
  return [decoder](DecodeBatch& batch) { decoder->decode(batch); };
}

}  // namespace trainerd::train
