// A Prefetcher double-buffers a GPU's input. While the device computes on one batch, a thread loads
// the next, which is uploaded as bytes. Images that the GPU decodes need no upload.
#pragma once

#include <array>

#include "base/thread_pool.h"
#include "daemon/train/gpu/mirrored.h"
#include "daemon/train/step/input.h"

namespace trainerd::train {

// With --decode=gpu this decodes a loader's JPEGs into RGB. It compares the first images with the
// CPU's, and throws Failure if they differ. When its last copy is destroyed, it logs how many
// images the GPU decoded.
DeviceDecoder make_device_decoding(const Device& device, ImageShape target, Index max_samples);

class Prefetcher {
 public:
  static Index device_bytes(ImageShape shape, Index max_samples);

  Prefetcher(const Device& device, InputPipeline& input, ImageShape shape, Index max_samples);
  ~Prefetcher() { cancel(); }

  // Starts loading the next slices. Nothing else may use the input until `upload` or `cancel`.
  void start(const std::vector<Range>& slices);
  // Waits for the slices and starts their upload. Returns the seconds for which the device idled.
  double upload();
  void cancel();
  // Work that is queued after this sees the last upload. The device must have been idle at some
  // time since the previous call.
  InputErrors advance();

  // These addresses never change, so a CUDA graph can use them.
  const Target* targets(Index first) const { return current_.as<Target>().data() + first; }
  const std::uint8_t* pixels(Index first) const {
    return current_.as<std::uint8_t>().data() + pixels_offset(first);
  }
  std::span<const Target> targets_on_host() const { return buffers_[1 - next_].targets(); }

 private:
  // A buffer holds all the targets, and then the pixels.
  struct Buffer {
    Mirrored<std::uint8_t> bytes;
    Index count = 0;
    InputErrors input_errors{};
    // A sample's entry is true if the GPU decoded it, so that it needs no upload.
    std::vector<bool> is_on_device{};

    std::span<Target> targets() const {
      return {reinterpret_cast<Target*>(bytes.on_host().data()), static_cast<std::size_t>(count)};
    }
  };

  void load(Buffer& buffer, Range slice);
  void upload_host_parts(const Buffer& buffer) const;
  Index pixels_offset(Index sample) const { return target_bytes_ + sample * sample_bytes_; }

  const Device& device_;
  InputPipeline& input_;
  Index sample_bytes_;
  Index target_bytes_;
  std::array<Buffer, 2> buffers_;
  Pages current_;
  int next_ = 0;
  bool has_unused_upload_ = false;
  ThreadPool pool_{1};
  std::future<void> loading_;
};

}  // namespace trainerd::train
