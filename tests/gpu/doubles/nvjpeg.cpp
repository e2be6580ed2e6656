// nvJPEG's batched decoding, on libjpeg.

#include <cstdio>
#include <stdexcept>
// clang-format off: jpeglib.h needs FILE.
#include <jpeglib.h>
// clang-format on

#include "kernels/cuda/nvjpeg_api.h"
#include "tests/gpu/doubles/machine.h"

using namespace gpu_double;

struct nvjpegHandle {
  int states = 0;
};
struct nvjpegJpegState {
  nvjpegHandle* owner;
  int batch_size = 0;
  std::shared_ptr<bool> is_busy = std::make_shared<bool>();
};

namespace {

// Throws on any damage.
struct Jpeg {
  jpeg_error_mgr errors{};
  jpeg_decompress_struct codec{};

  Jpeg() {
    codec.err = jpeg_std_error(&errors);
    errors.error_exit = [](j_common_ptr) { throw std::runtime_error("damaged"); };
    errors.emit_message = [](j_common_ptr codec, int level) {
      if (level < 0) codec->err->error_exit(codec);
    };
    jpeg_create_decompress(&codec);
  }
  Jpeg(const Jpeg&) = delete;
  Jpeg& operator=(const Jpeg&) = delete;
  ~Jpeg() { jpeg_destroy_decompress(&codec); }

  void open(const unsigned char* data, std::size_t length) {
    jpeg_mem_src(&codec, data, length);
    jpeg_read_header(&codec, TRUE);
  }

  nvjpegChromaSubsampling_t sampling() const {
    if (codec.num_components == 1) return NVJPEG_CSS_GRAY;
    const int factors = 10 * codec.max_h_samp_factor + codec.max_v_samp_factor;
    if (factors == 11) return NVJPEG_CSS_444;
    return factors == 21 ? NVJPEG_CSS_422 : factors == 22 ? NVJPEG_CSS_420 : NVJPEG_CSS_UNKNOWN;
  }

  std::vector<unsigned char> pixels() {
    codec.out_color_space = setting("GPU_DOUBLE_FAULT") == "nvjpeg" ? JCS_EXT_BGR : JCS_RGB;
    jpeg_start_decompress(&codec);
    std::vector<unsigned char> all(std::size_t{3} * codec.output_width * codec.output_height);
    while (codec.output_scanline < codec.output_height) {
      JSAMPROW row = &all[std::size_t{3} * codec.output_width * codec.output_scanline];
      jpeg_read_scanlines(&codec, &row, 1);
    }
    return all;
  }
};

}  // namespace

nvjpegStatus_t nvjpegCreateEx(nvjpegBackend_t backend, nvjpegDevAllocator_t* /*dev_allocator*/,
                              nvjpegPinnedAllocator_t* /*pinned_allocator*/, unsigned /*flags*/,
                              nvjpegHandle_t* handle) {
  if (backend == NVJPEG_BACKEND_HARDWARE) return NVJPEG_STATUS_ARCH_MISMATCH;
  *handle = new nvjpegHandle;
  return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegDestroy(nvjpegHandle_t handle) {
  if (handle->states > 0) complain("a state goes before its handle");
  delete handle;
  return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegJpegStateCreate(nvjpegHandle_t handle, nvjpegJpegState_t* jpeg_handle) {
  ++handle->states;
  *jpeg_handle = new nvjpegJpegState{handle};
  return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegJpegStateDestroy(nvjpegJpegState_t jpeg_handle) {
  --jpeg_handle->owner->states;
  delete jpeg_handle;
  return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegGetImageInfo(nvjpegHandle_t /*handle*/, const unsigned char* data,
                                  size_t length, int* nComponents,
                                  nvjpegChromaSubsampling_t* subsampling, int* widths,
                                  int* heights) try {
  Jpeg jpeg;
  jpeg.open(data, length);
  *nComponents = jpeg.codec.num_components;
  *subsampling = jpeg.sampling();
  std::fill_n(widths, NVJPEG_MAX_COMPONENT, jpeg.codec.image_width);
  std::fill_n(heights, NVJPEG_MAX_COMPONENT, jpeg.codec.image_height);
  return NVJPEG_STATUS_SUCCESS;
} catch (const std::runtime_error&) {
  return NVJPEG_STATUS_BAD_JPEG;
}

nvjpegStatus_t nvjpegDecodeBatchedInitialize(nvjpegHandle_t /*handle*/,
                                             nvjpegJpegState_t jpeg_handle, int batch_size,
                                             int /*max_cpu_threads*/,
                                             nvjpegOutputFormat_t output_format) {
  if (batch_size < 1 || output_format != NVJPEG_OUTPUT_RGBI || *jpeg_handle->is_busy) {
    return refuse(NVJPEG_STATUS_INVALID_PARAMETER, "an idle state is prepared for some images");
  }
  jpeg_handle->batch_size = batch_size;
  return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegDecodeBatched(nvjpegHandle_t /*handle*/, nvjpegJpegState_t jpeg_handle,
                                   const unsigned char* const* data, const size_t* lengths,
                                   nvjpegImage_t* destinations, cudaStream_t stream) try {
  const int count = std::exchange(jpeg_handle->batch_size, 0);
  if (count == 0 || *jpeg_handle->is_busy) {
    return refuse(NVJPEG_STATUS_INVALID_PARAMETER, "a state is idle, and prepared after a failure");
  }
  for (int n = 0; n < count; ++n) {
    Jpeg jpeg;
    jpeg.open(data[n], lengths[n]);
    if (jpeg.codec.progressive_mode || jpeg.codec.num_components == 4 ||
        destinations[n].pitch[0] != std::size_t{3} * jpeg.codec.image_width) {
      return refuse(NVJPEG_STATUS_JPEG_NOT_SUPPORTED, "images are baseline, and rows fit them");
    }
    const std::vector<unsigned char> pixels = jpeg.pixels();
    unsigned char* to = destinations[n].channel[0];
    const std::vector<Access> accesses{{to, pixels.size(), 1}};
    if (!are_sound(accesses, "nvJPEG")) return NVJPEG_STATUS_INVALID_PARAMETER;
    *jpeg_handle->is_busy = true;
    enqueue_kernel(stream, accesses, 1, [=, is_busy = jpeg_handle->is_busy] {
      std::copy(pixels.begin(), pixels.end(), to);
      *is_busy = false;
    });
  }
  trace("nvJPEG decodes " + std::to_string(count));
  jpeg_handle->batch_size = count;
  return NVJPEG_STATUS_SUCCESS;
} catch (const std::runtime_error&) {
  return NVJPEG_STATUS_BAD_JPEG;
}
