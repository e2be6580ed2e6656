#include <dlfcn.h>

#include <array>

#include "base/error.h"
#include "base/late_function.h"
#include "kernels/cuda/library_kernels.h"
#include "kernels/cuda/nvjpeg_api.h"
#include "kernels/cuda/own/kernels.h"

namespace trainerd::inline kernels::cuda {
namespace {

constexpr Index kChannels = 3;
// The CPU takes larger images: it can shrink them while it decodes, and a GPU thread cannot.
constexpr Index kMaxPixels = Index{1} << 22;

void* find_function(const char* name) {
  const std::string library = fmt::format("libnvjpeg.so.{}", CUDART_VERSION / 1000);
  void* handle = dlopen(library.c_str(), RTLD_NOW);
  void* function = handle != nullptr ? dlsym(handle, name) : nullptr;
  if (function == nullptr) throw BadInput("cannot use nvJPEG: {}. Use --decode=cpu", dlerror());
  return function;
}

struct Library {
  LATE_FUNCTION(nvjpegCreateEx);
  LATE_FUNCTION(nvjpegDestroy);
  LATE_FUNCTION(nvjpegJpegStateCreate);
  LATE_FUNCTION(nvjpegJpegStateDestroy);
  LATE_FUNCTION(nvjpegGetImageInfo);
  LATE_FUNCTION(nvjpegDecodeBatchedInitialize);
  LATE_FUNCTION(nvjpegDecodeBatched);
};

void require(nvjpegStatus_t status, const char* action) {
  if (status == NVJPEG_STATUS_SUCCESS) return;
  throw Failure("nvJPEG could not {} (status {}). Use --decode=cpu", action,
                static_cast<int>(status));
}

bool is_bad_image(nvjpegStatus_t status) {
  return status == NVJPEG_STATUS_BAD_JPEG || status == NVJPEG_STATUS_JPEG_NOT_SUPPORTED ||
         status == NVJPEG_STATUS_IMPLEMENTATION_NOT_SUPPORTED ||
         status == NVJPEG_STATUS_INCOMPLETE_BITSTREAM;
}

const unsigned char* data_of(const JpegTask& task) {
  return reinterpret_cast<const unsigned char*>(task.bytes.data());
}

class Decoder final : public JpegDecoder {
 public:
  Decoder(const Device& device, Shape target)
      : target_(target),
        scratch_(device.allocate(kScratchBytes)),
        sources_(device.allocate(target.n * Index{sizeof(CropSource)})),
        pixels_(device.allocate(target.size())),
        host_sources_(device.allocate_pinned(target.n * Index{sizeof(CropSource)})),
        host_pixels_(device.allocate_pinned(target.size())) {
    device.finish();  // Our stream does not wait for the buffers to be cleared.
    nvjpegHandle_t handle = nullptr;
    const auto create = [&](nvjpegBackend_t backend) {
      return nvjpeg_.nvjpegCreateEx(backend, nullptr, nullptr,
                                    NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION, &handle);
    };
    // Only some GPUs have hardware JPEG decoders.
    if (create(NVJPEG_BACKEND_HARDWARE) != NVJPEG_STATUS_SUCCESS) {
      require(create(NVJPEG_BACKEND_GPU_HYBRID), "start");
    }
    handle_.reset(handle);
    nvjpegJpegState_t state = nullptr;
    require(nvjpeg_.nvjpegJpegStateCreate(handle, &state), "start");
    state_.reset(state);
  }

  std::span<const std::uint8_t> decode(std::span<JpegTask> tasks) override {
    ensure(std::ssize(tasks) <= target_.n, "the decoder has room for the tasks");
    Batch batch;
    for (Index n = 0; n < std::ssize(tasks); ++n) {
      JpegTask& task = tasks[n];
      if (!is_supported(task)) continue;
      const Index bytes = round_up(task.height * task.width * kChannels, kAlignmentBytes);
      if (batch.scratch_bytes + bytes > kScratchBytes) run(std::exchange(batch, {}), tasks);
      host_sources_.as<CropSource>()[batch.data.size()] = {
          batch.scratch_bytes, static_cast<int>(task.height), static_cast<int>(task.width),
          task.crop, static_cast<int>(n)};
      batch.data.push_back(data_of(task));
      batch.lengths.push_back(task.bytes.size());
      batch.images.push_back({{&scratch_.as<unsigned char>()[batch.scratch_bytes]},
                              {static_cast<std::size_t>(task.width * kChannels)}});
      batch.scratch_bytes += bytes;
    }
    run(std::move(batch), tasks);
    const std::span<std::uint8_t> result =
        host_pixels_.as<std::uint8_t>().first(tasks.size() * target_.sample_size());
    copy(pixels_, host_pixels_, std::ssize(result));
    finish();
    return result;
  }

 private:
  struct Batch {
    std::vector<const unsigned char*> data;
    std::vector<std::size_t> lengths;
    std::vector<nvjpegImage_t> images;
    Index scratch_bytes = 0;
  };

  // This accepts only what every back end of nvJPEG can decode.
  bool is_supported(const JpegTask& task) const {
    int components = 0;
    nvjpegChromaSubsampling_t sampling = NVJPEG_CSS_UNKNOWN;
    std::array<int, NVJPEG_MAX_COMPONENT> widths{};
    std::array<int, NVJPEG_MAX_COMPONENT> heights{};
    const nvjpegStatus_t status =
        nvjpeg_.nvjpegGetImageInfo(handle_.get(), data_of(task), task.bytes.size(), &components,
                                   &sampling, widths.data(), heights.data());
    return status == NVJPEG_STATUS_SUCCESS && widths[0] == task.width &&
           heights[0] == task.height && task.height * task.width <= kMaxPixels &&
           (sampling == NVJPEG_CSS_444 || sampling == NVJPEG_CSS_422 ||
            sampling == NVJPEG_CSS_420 || sampling == NVJPEG_CSS_GRAY);
  }

  // One bad image fails its whole batch, which the CPU then decodes.
  void run(Batch batch, std::span<JpegTask> tasks) {
    const Index count = std::ssize(batch.data);
    if (count == 0) return;
    if (std::exchange(batch_size_, count) != count) {
      require(nvjpeg_.nvjpegDecodeBatchedInitialize(handle_.get(), state_.get(),
                                                    static_cast<int>(count), 1, NVJPEG_OUTPUT_RGBI),
              "prepare a batch");
    }
    const nvjpegStatus_t status =
        nvjpeg_.nvjpegDecodeBatched(handle_.get(), state_.get(), batch.data.data(),
                                    batch.lengths.data(), batch.images.data(), stream_.get());
    if (is_bad_image(status)) {
      batch_size_ = 0;
      return finish();
    }
    require(status, "decode");
    copy(host_sources_, sources_, count * Index{sizeof(CropSource)});
    crop_and_resize({stream_.get()}, sources_.as<CropSource>().first(count),
                    scratch_.as<std::uint8_t>(), target_, pixels_.as<std::uint8_t>().data());
    finish();
    for (const CropSource& source : host_sources_.as<CropSource>().first(count)) {
      tasks[source.place].is_done = true;
    }
  }

  void copy(const Pages& from, const Pages& to, Index bytes) const {
    if (bytes == 0) return;
    check(cudaMemcpyAsync(to.as<std::byte>().data(), from.as<std::byte>().data(), bytes,
                          cudaMemcpyDefault, stream_.get()),
          "copy images");
  }
  void finish() const { check(cudaStreamSynchronize(stream_.get()), "decode images"); }

  Library nvjpeg_;
  Shape target_;
  Stream stream_ = make_stream();
  Pages scratch_;
  Pages sources_;
  Pages pixels_;
  Pages host_sources_;
  Pages host_pixels_;
  std::unique_ptr<nvjpegHandle, decltype(&nvjpegDestroy)> handle_{nullptr, nvjpeg_.nvjpegDestroy};
  std::unique_ptr<nvjpegJpegState, decltype(&nvjpegJpegStateDestroy)> state_{
      nullptr, nvjpeg_.nvjpegJpegStateDestroy};
  Index batch_size_ = 0;
};

}  // namespace

std::unique_ptr<JpegDecoder> make_jpeg_decoder(const Device& device, Shape target) {
  ensure(target.c == kChannels, "nvJPEG decodes to RGB");
  return std::make_unique<Decoder>(device, target);
}

}  // namespace trainerd::inline kernels::cuda
