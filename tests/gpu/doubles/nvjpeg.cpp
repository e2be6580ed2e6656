// This double implements nvJPEG's batched decoding on libjpeg. An A100, an H100 and a B200 have the
// hardware back end, and only that back end decodes regions.
//
// A JPEG's comment stands in for whatever makes the real library dislike an image:
//   "status N"     Decoding it fails with the status N.
//   "unsupported"  The hardware back end cannot decode it, and says so if it is asked.
//   "bad header"   nvjpegJpegStreamParseHeader fails, and leaves its stream unusable.
//
// GPU_DOUBLE_FAULT can be "nvjpeg" (red and blue are swapped), "nvjpeg_shifts_regions" or
// "nvjpeg_fails_regions".

#include <cstdio>
#include <optional>
#include <sstream>
#include <stdexcept>
// clang-format off: jpeglib.h needs FILE.
#include <jpeglib.h>
// clang-format on

#include "kernels/cuda/nvjpeg_api.h"
#include "tests/gpu/doubles/machine.h"

using namespace gpu_double;

struct nvjpegHandle {
  bool is_hardware = false;
  int children = 0;
};
struct nvjpegJpegState {
  nvjpegHandle* owner;
  int batch_size = 0;
  std::shared_ptr<int> queued_images = std::make_shared<int>();
};
struct nvjpegJpegStream {
  nvjpegHandle* owner;
  std::vector<unsigned char> bytes{};
  bool is_spoiled = false;
};
struct nvjpegDecodeParams {
  struct Roi {
    int left, top, width, height;
  };

  nvjpegHandle* owner;
  std::optional<Roi> roi{};
};

namespace {

using Roi = nvjpegDecodeParams::Roi;

bool has_fault(const char* name) { return setting("GPU_DOUBLE_FAULT") == name; }

bool has_hardware_decoder() {
  std::istringstream cards(setting("GPU_DOUBLE_CARDS", "90"));
  std::string capability;
  for (int card = 0; card <= current_card(); ++card) std::getline(cards, capability, ',');
  return capability == "80" || capability == "90" || capability == "100";
}

// A Jpeg throws on any damage.
struct Jpeg {
  jpeg_error_mgr errors{};
  jpeg_decompress_struct codec{};
  std::string comment;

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
    jpeg_save_markers(&codec, JPEG_COM, 64);
    jpeg_read_header(&codec, TRUE);
    if (const jpeg_marker_struct* marker = codec.marker_list) {
      comment.assign(marker->data, marker->data + marker->data_length);
    }
  }

  int width() const { return static_cast<int>(codec.image_width); }
  int height() const { return static_cast<int>(codec.image_height); }

  nvjpegChromaSubsampling_t sampling() const {
    if (codec.num_components == 1) return NVJPEG_CSS_GRAY;
    const int factors = 10 * codec.max_h_samp_factor + codec.max_v_samp_factor;
    if (factors == 11) return NVJPEG_CSS_444;
    return factors == 21 ? NVJPEG_CSS_422 : factors == 22 ? NVJPEG_CSS_420 : NVJPEG_CSS_UNKNOWN;
  }

  bool is_supported_by(const nvjpegHandle& handle) {
    if (codec.progressive_mode || codec.num_components == 4) return false;
    return !handle.is_hardware || (comment != "unsupported" && !jpeg_has_multiple_scans(&codec));
  }

  bool allows(const Roi& roi) const {
    return roi.left >= 0 && roi.top >= 0 && roi.width > 0 && roi.height > 0 &&
           roi.left + roi.width <= width() && roi.top + roi.height <= height() &&
           roi.left % codec.max_h_samp_factor == 0 && roi.top % codec.max_v_samp_factor == 0;
  }

  std::vector<unsigned char> pixels() {
    codec.out_color_space = has_fault("nvjpeg") ? JCS_EXT_BGR : JCS_RGB;
    jpeg_start_decompress(&codec);
    std::vector<unsigned char> all(std::size_t{3} * codec.output_width * codec.output_height);
    while (codec.output_scanline < codec.output_height) {
      JSAMPROW row = &all[std::size_t{3} * codec.output_width * codec.output_scanline];
      jpeg_read_scanlines(&codec, &row, 1);
    }
    return all;
  }

  // As in nvJPEG before 13.2, subsampled colours are wrong along the cut edges of a region.
  std::vector<unsigned char> pixels_in(Roi roi) {
    const std::vector<unsigned char> all = pixels();
    if (has_fault("nvjpeg_shifts_regions") && roi.left > 0) --roi.left;
    const auto is_cut = [](int at, int begin, int size, int length) {
      return (at == begin && at > 0) || (at == begin + size - 1 && at < length - 1);
    };
    std::vector<unsigned char> part;
    for (int y = roi.top; y < roi.top + roi.height; ++y) {
      for (int x = roi.left; x < roi.left + roi.width; ++x) {
        const bool is_wrong =
            codec.max_h_samp_factor > 1 &&
            (is_cut(y, roi.top, roi.height, height()) || is_cut(x, roi.left, roi.width, width()));
        for (int c = 0; c < 3; ++c)
          part.push_back(all[3 * (y * width() + x) + c] ^ (is_wrong ? 128 : 0));
      }
    }
    return part;
  }
};

template <class Child>
nvjpegStatus_t create_child(nvjpegHandle_t handle, Child** child) {
  ++handle->children;
  *child = new Child{handle};
  return NVJPEG_STATUS_SUCCESS;
}

template <class Child>
nvjpegStatus_t destroy_child(Child* child) {
  --child->owner->children;
  delete child;
  return NVJPEG_STATUS_SUCCESS;
}

// The answer is 0 for yes.
nvjpegStatus_t answer_support(const nvjpegJpegStream& stream, const std::optional<Roi>& roi,
                              int* answer) {
  if (stream.bytes.empty()) {
    return refuse(NVJPEG_STATUS_INVALID_PARAMETER, "a header is parsed before it is asked about");
  }
  Jpeg jpeg;
  jpeg.open(stream.bytes.data(), stream.bytes.size());
  const bool is_supported = jpeg.is_supported_by(*stream.owner) &&
                            (!roi || (stream.owner->is_hardware && jpeg.allows(*roi)));
  *answer = is_supported ? 0 : 1;
  return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t decode_image(const nvjpegJpegState& state, Jpeg& jpeg, const std::optional<Roi>& roi,
                            const nvjpegImage_t& destination, cudaStream_t stream) {
  const Roi area = roi.value_or(Roi{0, 0, jpeg.width(), jpeg.height()});
  const std::size_t row_bytes = std::size_t{3} * area.width;
  const std::size_t pitch = destination.pitch[0];
  if (!jpeg.is_supported_by(*state.owner)) {
    return refuse(NVJPEG_STATUS_INVALID_PARAMETER, "a batch holds only supported images");
  }
  if (!jpeg.allows(area) || pitch < row_bytes) {
    return refuse(NVJPEG_STATUS_INVALID_PARAMETER,
                  "a region is inside its image, splits no subsampled pixel, and fits its rows");
  }
  if (jpeg.comment.starts_with("status ")) {
    return static_cast<nvjpegStatus_t>(std::stoi(jpeg.comment.substr(7)));
  }
  if (roi && has_fault("nvjpeg_fails_regions")) return NVJPEG_STATUS_INTERNAL_ERROR;
  const std::vector<unsigned char> pixels = jpeg.pixels_in(area);
  unsigned char* to = destination.channel[0];
  const std::vector<Access> accesses{{to, pitch * area.height, 1}};
  if (!are_sound(accesses, "nvJPEG")) return NVJPEG_STATUS_INVALID_PARAMETER;
  ++*state.queued_images;
  enqueue_kernel(stream, accesses, 1, [=, queued_images = state.queued_images] {
    for (int y = 0; y < area.height; ++y)
      std::copy_n(&pixels[y * row_bytes], row_bytes, to + y * pitch);
    --*queued_images;
  });
  trace("nvJPEG writes " + std::to_string(area.width * area.height) + " of " +
        std::to_string(jpeg.width() * jpeg.height()) + " pixels");
  return NVJPEG_STATUS_SUCCESS;
}

// The first image that fails ends the batch. Without `parameters`, all images are whole.
nvjpegStatus_t decode_batch(nvjpegJpegState& state, const unsigned char* const* data,
                            const size_t* lengths, const nvjpegImage_t* destinations,
                            const nvjpegDecodeParams_t* parameters, cudaStream_t stream) try {
  const int count = std::exchange(state.batch_size, 0);
  if (count == 0 || *state.queued_images > 0) {
    return refuse(NVJPEG_STATUS_INVALID_PARAMETER, "a state is idle, and prepared after a failure");
  }
  for (int n = 0; n < count; ++n) {
    Jpeg jpeg;
    jpeg.open(data[n], lengths[n]);
    const std::optional<Roi> roi = parameters != nullptr ? parameters[n]->roi : std::nullopt;
    const nvjpegStatus_t status = decode_image(state, jpeg, roi, destinations[n], stream);
    if (status != NVJPEG_STATUS_SUCCESS) return status;
  }
  trace("nvJPEG decodes " + std::to_string(count));
  state.batch_size = count;
  return NVJPEG_STATUS_SUCCESS;
} catch (const std::runtime_error&) {
  return NVJPEG_STATUS_BAD_JPEG;
}

}  // namespace

nvjpegStatus_t nvjpegCreateEx(nvjpegBackend_t backend, nvjpegDevAllocator_t* /*dev_allocator*/,
                              nvjpegPinnedAllocator_t* /*pinned_allocator*/, unsigned /*flags*/,
                              nvjpegHandle_t* handle) {
  const bool is_hardware = backend == NVJPEG_BACKEND_HARDWARE;
  if (is_hardware && !has_hardware_decoder()) return NVJPEG_STATUS_ARCH_MISMATCH;
  *handle = new nvjpegHandle{is_hardware};
  return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegDestroy(nvjpegHandle_t handle) {
  if (handle->children > 0) complain("nvJPEG's objects go before their handle");
  delete handle;
  return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegJpegStateCreate(nvjpegHandle_t handle, nvjpegJpegState_t* jpeg_handle) {
  return create_child(handle, jpeg_handle);
}
nvjpegStatus_t nvjpegJpegStateDestroy(nvjpegJpegState_t jpeg_handle) {
  return destroy_child(jpeg_handle);
}

nvjpegStatus_t nvjpegJpegStreamCreate(nvjpegHandle_t handle, nvjpegJpegStream_t* jpeg_stream) {
  return create_child(handle, jpeg_stream);
}
nvjpegStatus_t nvjpegJpegStreamDestroy(nvjpegJpegStream_t jpeg_stream) {
  return destroy_child(jpeg_stream);
}

nvjpegStatus_t nvjpegDecodeParamsCreate(nvjpegHandle_t handle,
                                        nvjpegDecodeParams_t* decode_params) {
  return create_child(handle, decode_params);
}
nvjpegStatus_t nvjpegDecodeParamsDestroy(nvjpegDecodeParams_t decode_params) {
  return destroy_child(decode_params);
}

nvjpegStatus_t nvjpegDecodeParamsSetOutputFormat(nvjpegDecodeParams_t /*decode_params*/,
                                                 nvjpegOutputFormat_t output_format) {
  if (output_format == NVJPEG_OUTPUT_RGBI) return NVJPEG_STATUS_SUCCESS;
  return refuse(NVJPEG_STATUS_INVALID_PARAMETER, "the output is interleaved RGB");
}

nvjpegStatus_t nvjpegDecodeParamsSetROI(nvjpegDecodeParams_t decode_params, int offset_x,
                                        int offset_y, int roi_width, int roi_height) {
  decode_params->roi = Roi{offset_x, offset_y, roi_width, roi_height};
  if (offset_x == 0 && offset_y == 0 && roi_width == -1 && roi_height == -1) {
    decode_params->roi.reset();
  }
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
  std::fill_n(widths, NVJPEG_MAX_COMPONENT, jpeg.width());
  std::fill_n(heights, NVJPEG_MAX_COMPONENT, jpeg.height());
  return NVJPEG_STATUS_SUCCESS;
} catch (const std::runtime_error&) {
  return NVJPEG_STATUS_BAD_JPEG;
}

nvjpegStatus_t nvjpegJpegStreamParseHeader(nvjpegHandle_t /*handle*/, const unsigned char* data,
                                           size_t length, nvjpegJpegStream_t jpeg_stream) try {
  jpeg_stream->bytes.clear();
  if (std::exchange(jpeg_stream->is_spoiled, true)) return NVJPEG_STATUS_BAD_JPEG;
  Jpeg jpeg;
  jpeg.open(data, length);
  if (jpeg.comment == "bad header") return NVJPEG_STATUS_BAD_JPEG;
  jpeg_stream->bytes.assign(data, data + length);
  jpeg_stream->is_spoiled = false;
  return NVJPEG_STATUS_SUCCESS;
} catch (const std::runtime_error&) {
  return NVJPEG_STATUS_BAD_JPEG;
}

nvjpegStatus_t nvjpegDecodeBatchedSupported(nvjpegHandle_t /*handle*/,
                                            nvjpegJpegStream_t jpeg_stream, int* is_supported) {
  return answer_support(*jpeg_stream, std::nullopt, is_supported);
}

nvjpegStatus_t nvjpegDecodeBatchedSupportedEx(nvjpegHandle_t /*handle*/,
                                              nvjpegJpegStream_t jpeg_stream,
                                              nvjpegDecodeParams_t decode_params,
                                              int* is_supported) {
  return answer_support(*jpeg_stream, decode_params->roi, is_supported);
}

nvjpegStatus_t nvjpegDecodeBatchedInitialize(nvjpegHandle_t /*handle*/,
                                             nvjpegJpegState_t jpeg_handle, int batch_size,
                                             int /*max_cpu_threads*/,
                                             nvjpegOutputFormat_t output_format) {
  if (batch_size < 1 || output_format != NVJPEG_OUTPUT_RGBI || *jpeg_handle->queued_images > 0) {
    return refuse(NVJPEG_STATUS_INVALID_PARAMETER, "an idle state is prepared for some images");
  }
  jpeg_handle->batch_size = batch_size;
  return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegDecodeBatched(nvjpegHandle_t /*handle*/, nvjpegJpegState_t jpeg_handle,
                                   const unsigned char* const* data, const size_t* lengths,
                                   nvjpegImage_t* destinations, cudaStream_t stream) {
  return decode_batch(*jpeg_handle, data, lengths, destinations, nullptr, stream);
}

nvjpegStatus_t nvjpegDecodeBatchedEx(nvjpegHandle_t handle, nvjpegJpegState_t jpeg_handle,
                                     const unsigned char* const* data, const size_t* lengths,
                                     nvjpegImage_t* destinations,
                                     nvjpegDecodeParams_t* decode_params, cudaStream_t stream) {
  if (!handle->is_hardware) {
    return refuse(NVJPEG_STATUS_IMPLEMENTATION_NOT_SUPPORTED, "only the hardware decodes regions");
  }
  return decode_batch(*jpeg_handle, data, lengths, destinations, decode_params, stream);
}
