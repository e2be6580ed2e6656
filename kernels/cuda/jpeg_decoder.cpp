#include "base/error.h"
#include "kernels/cuda/library_kernels.h"
#include "kernels/cuda/nvjpeg_codec.h"
#include "kernels/cuda/own/kernels.h"

namespace trainerd::inline kernels::cuda {
namespace {

constexpr Index kChannels = 3;
// The CPU takes larger images: it can shrink them while it decodes, and a GPU thread cannot.
constexpr Index kMaxPixels = Index{1} << 22;

// An Attempt is a task that nvJPEG is offered, with the region if nvJPEG supports that.
struct Attempt {
  JpegTask* task;
  std::optional<ImageRegion> region;

  ImageRegion area() const {
    return region.value_or(ImageRegion{{0, task->height}, {0, task->width}});
  }
  // A region's rows are as far apart as the whole image's. So the resize can address both alike,
  // and computes the same bits from both.
  Index row_bytes() const { return task->width * kChannels; }
  Index scratch_bytes() const {
    return round_up(area().rows.size() * row_bytes(), kAlignmentBytes);
  }
  // Given where the area begins, this says where the image's first pixel would be.
  Index image_offset(Index area_offset) const {
    return area_offset - area().rows.begin * row_bytes() - area().columns.begin * kChannels;
  }
};

class Decoder final : public JpegDecoder {
 public:
  Decoder(const Device& device, Shape target)
      : target_(target),
        scratch_(device.allocate(kScratchBytes)),
        sources_(device.allocate(target.n * Index{sizeof(CropSource)})),
        host_sources_(device.allocate_pinned(target.n * Index{sizeof(CropSource)})),
        codec_(target.n) {
    device.finish();  // Our stream does not wait for the buffers to be cleared.
  }

  void decode(std::span<JpegTask> tasks, std::span<std::uint8_t> pixels) override {
    ensure(std::ssize(tasks) <= target_.n, "the decoder has room for the tasks");
    std::vector<Attempt> batch;
    Index scratch_bytes = 0;
    for (JpegTask& task : tasks) {
      ensure((task.place + 1) * target_.sample_size() <= std::ssize(pixels),
             "there is room for the image");
      task.decoded = JpegTask::Decoded::nothing;
      const std::optional<Attempt> attempt = attempt_for(task);
      if (!attempt) continue;
      if (scratch_bytes + attempt->scratch_bytes() > kScratchBytes) {
        decode_good_images(batch, pixels);
        batch.clear();
        scratch_bytes = 0;
      }
      batch.push_back(*attempt);
      scratch_bytes += attempt->scratch_bytes();
    }
    decode_good_images(batch, pixels);
  }

  void download(std::span<const std::uint8_t> pixels, std::span<std::uint8_t> to_host) override {
    ensure(pixels.size() <= to_host.size(), "there is room for the images");
    copy(pixels.data(), to_host.data(), pixels.size());
    finish();
  }

 private:
  std::optional<Attempt> attempt_for(JpegTask& task) {
    using Support = NvjpegCodec::Support;
    if (task.height * task.width > kMaxPixels) return std::nullopt;
    const Support support = codec_.support_for(task);
    if (support == Support::none) return std::nullopt;
    return Attempt{&task, support == Support::region ? task.region : std::nullopt};
  }

  // One bad image fails its whole batch, so this halves a failed batch until it has found it.
  void decode_good_images(std::span<Attempt> batch, std::span<std::uint8_t> pixels) {
    if (batch.empty() || try_decode(batch, pixels)) return;
    if (batch.size() > 1) {
      decode_good_images(batch.first(batch.size() / 2), pixels);
      decode_good_images(batch.subspan(batch.size() / 2), pixels);
    } else if (batch[0].region) {
      batch[0].region.reset();
      try_decode(batch, pixels);
    }
  }

  bool try_decode(std::span<const Attempt> batch, std::span<std::uint8_t> pixels) {
    const std::span<CropSource> sources = host_sources_.as<CropSource>().first(batch.size());
    std::vector<NvjpegCodec::Image> images;
    Index offset = 0;
    for (const Attempt& attempt : batch) {
      const JpegTask& task = *attempt.task;
      sources[images.size()] = {attempt.image_offset(offset), static_cast<int>(task.height),
                                static_cast<int>(task.width), task.crop,
                                static_cast<int>(task.place)};
      images.push_back(
          {task.bytes, attempt.region, &scratch_.as<std::uint8_t>()[offset], attempt.row_bytes()});
      offset += attempt.scratch_bytes();
    }
    const bool is_decoded = codec_.decode(images, stream_.get());
    if (is_decoded) resize(sources, pixels);
    finish();  // The next batch reuses nvJPEG's state and the scratch.
    if (!is_decoded) return false;
    for (const Attempt& attempt : batch) {
      attempt.task->decoded = attempt.region ? JpegTask::Decoded::region : JpegTask::Decoded::whole;
    }
    return true;
  }

  void resize(std::span<const CropSource> host_sources, std::span<std::uint8_t> pixels) const {
    const std::span<CropSource> sources = sources_.as<CropSource>().first(host_sources.size());
    copy(host_sources.data(), sources.data(), sources.size_bytes());
    Shape target = target_;
    target.n = std::ssize(pixels) / target_.sample_size();
    crop_and_resize({stream_.get()}, sources, scratch_.as<std::uint8_t>(), target, pixels.data());
  }

  void copy(const void* from, void* to, std::size_t bytes) const {
    if (bytes == 0) return;
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_.get()), "copy images");
  }
  void finish() const { check(cudaStreamSynchronize(stream_.get()), "decode images"); }

  Shape target_;
  Stream stream_ = make_stream();
  Pages scratch_;
  Pages sources_;
  Pages host_sources_;
  NvjpegCodec codec_;
};

}  // namespace

std::unique_ptr<JpegDecoder> make_jpeg_decoder(const Device& device, Shape target) {
  ensure(target.c == kChannels, "nvJPEG decodes to RGB");
  return std::make_unique<Decoder>(device, target);
}

}  // namespace trainerd::inline kernels::cuda
