// An NvjpegCodec loads nvJPEG and wraps its batched decoder. It uses the GPU's hardware JPEG
// decoders if there are any.
#pragma once

#include <memory>
#include <vector>

#include "base/late_function.h"
#include "kernels/cuda/nvjpeg_api.h"
#include "kernels/jpeg_decoder.h"

namespace trainerd::inline kernels::cuda {

class NvjpegCodec {
 public:
  struct Image {
    std::string_view bytes;
    std::optional<ImageRegion> region;
    std::uint8_t* rgb;  // The first pixel of the region, or of the image, goes to this address.
    Index row_bytes;
  };
  // This says what nvJPEG can decode: nothing, only the whole image, or the requested region too.
  enum class Support { none, whole, region };

  // This throws BadInput if nvJPEG is missing.
  explicit NvjpegCodec(Index max_batch_size);

  Support support_for(const JpegTask& task);
  // This queues the work on `stream`, which must finish before the next call. It returns false if
  // nvJPEG refuses any image, and nvJPEG does not say which. All outputs are then undefined.
  [[nodiscard]] bool decode(std::span<const Image> images, cudaStream_t stream);

 private:
  static void* find_function(const char* name);

  struct Library {
    LATE_FUNCTION(nvjpegCreateEx);
    LATE_FUNCTION(nvjpegDestroy);
    LATE_FUNCTION(nvjpegJpegStateCreate);
    LATE_FUNCTION(nvjpegJpegStateDestroy);
    LATE_FUNCTION(nvjpegJpegStreamCreate);
    LATE_FUNCTION(nvjpegJpegStreamDestroy);
    LATE_FUNCTION(nvjpegJpegStreamParseHeader);
    LATE_FUNCTION(nvjpegDecodeParamsCreate);
    LATE_FUNCTION(nvjpegDecodeParamsDestroy);
    LATE_FUNCTION(nvjpegDecodeParamsSetOutputFormat);
    LATE_FUNCTION(nvjpegDecodeParamsSetROI);
    LATE_FUNCTION(nvjpegGetImageInfo);
    LATE_FUNCTION(nvjpegDecodeBatchedSupported);
    LATE_FUNCTION(nvjpegDecodeBatchedSupportedEx);
    LATE_FUNCTION(nvjpegDecodeBatchedInitialize);
    LATE_FUNCTION(nvjpegDecodeBatched);
    LATE_FUNCTION(nvjpegDecodeBatchedEx);
  };
  template <class Object>
  using Handle = std::unique_ptr<Object, nvjpegStatus_t (*)(Object*)>;

  bool has_usual_format(const JpegTask& task) const;
  bool parse_header(std::string_view bytes);
  nvjpegDecodeParams_t parameters_for(Index n, const std::optional<ImageRegion>& region) const;

  Library library_;
  Handle<nvjpegHandle> handle_{nullptr, library_.nvjpegDestroy};
  Handle<nvjpegJpegState> state_{nullptr, library_.nvjpegJpegStateDestroy};
  Handle<nvjpegJpegStream> header_{nullptr, library_.nvjpegJpegStreamDestroy};
  std::vector<Handle<nvjpegDecodeParams>> parameters_;  // Each image of a batch needs its own.
  Index batch_size_ = 0;  // The state is initialized for this many images.
};

}  // namespace trainerd::inline kernels::cuda
