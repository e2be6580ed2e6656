// nvJPEG is loaded only for --decode=gpu, and many toolkits come without it. For those, this file
// declares what we call, as CUDA 12 and 13 have it.
#pragma once

#if __has_include(<nvjpeg.h>)
#include <nvjpeg.h>
#else
#include <cuda_runtime_api.h>

extern "C" {

enum nvjpegStatus_t {
  NVJPEG_STATUS_SUCCESS = 0,
  NVJPEG_STATUS_INVALID_PARAMETER = 2,
  NVJPEG_STATUS_BAD_JPEG = 3,
  NVJPEG_STATUS_JPEG_NOT_SUPPORTED = 4,
  NVJPEG_STATUS_ALLOCATOR_FAILURE = 5,
  NVJPEG_STATUS_EXECUTION_FAILED = 6,
  NVJPEG_STATUS_ARCH_MISMATCH = 7,
  NVJPEG_STATUS_INTERNAL_ERROR = 8,
  NVJPEG_STATUS_IMPLEMENTATION_NOT_SUPPORTED = 9,
  NVJPEG_STATUS_INCOMPLETE_BITSTREAM = 10,
};
enum nvjpegChromaSubsampling_t {
  NVJPEG_CSS_UNKNOWN = -1,
  NVJPEG_CSS_444 = 0,
  NVJPEG_CSS_422 = 1,
  NVJPEG_CSS_420 = 2,
  NVJPEG_CSS_GRAY = 6,
};
enum nvjpegOutputFormat_t { NVJPEG_OUTPUT_RGBI = 5 };
enum nvjpegBackend_t { NVJPEG_BACKEND_GPU_HYBRID = 2, NVJPEG_BACKEND_HARDWARE = 3 };
#define NVJPEG_MAX_COMPONENT 4
#define NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION (1 << 5)

struct nvjpegImage_t {
  unsigned char* channel[NVJPEG_MAX_COMPONENT];
  size_t pitch[NVJPEG_MAX_COMPONENT];
};
struct nvjpegDevAllocator_t;
struct nvjpegPinnedAllocator_t;
using nvjpegHandle_t = struct nvjpegHandle*;
using nvjpegJpegState_t = struct nvjpegJpegState*;
using nvjpegJpegStream_t = struct nvjpegJpegStream*;
using nvjpegDecodeParams_t = struct nvjpegDecodeParams*;

nvjpegStatus_t nvjpegCreateEx(nvjpegBackend_t, nvjpegDevAllocator_t*, nvjpegPinnedAllocator_t*,
                              unsigned, nvjpegHandle_t*);
nvjpegStatus_t nvjpegDestroy(nvjpegHandle_t);
nvjpegStatus_t nvjpegJpegStateCreate(nvjpegHandle_t, nvjpegJpegState_t*);
nvjpegStatus_t nvjpegJpegStateDestroy(nvjpegJpegState_t);
nvjpegStatus_t nvjpegGetImageInfo(nvjpegHandle_t, const unsigned char*, size_t, int*,
                                  nvjpegChromaSubsampling_t*, int*, int*);
nvjpegStatus_t nvjpegDecodeBatchedInitialize(nvjpegHandle_t, nvjpegJpegState_t, int, int,
                                             nvjpegOutputFormat_t);
nvjpegStatus_t nvjpegDecodeBatched(nvjpegHandle_t, nvjpegJpegState_t, const unsigned char* const*,
                                   const size_t*, nvjpegImage_t*, cudaStream_t);
nvjpegStatus_t nvjpegDecodeBatchedEx(nvjpegHandle_t, nvjpegJpegState_t, const unsigned char* const*,
                                     const size_t*, nvjpegImage_t*, nvjpegDecodeParams_t*,
                                     cudaStream_t);
nvjpegStatus_t nvjpegDecodeBatchedSupported(nvjpegHandle_t, nvjpegJpegStream_t, int*);
nvjpegStatus_t nvjpegDecodeBatchedSupportedEx(nvjpegHandle_t, nvjpegJpegStream_t,
                                              nvjpegDecodeParams_t, int*);
nvjpegStatus_t nvjpegJpegStreamCreate(nvjpegHandle_t, nvjpegJpegStream_t*);
nvjpegStatus_t nvjpegJpegStreamDestroy(nvjpegJpegStream_t);
nvjpegStatus_t nvjpegJpegStreamParseHeader(nvjpegHandle_t, const unsigned char*, size_t,
                                           nvjpegJpegStream_t);
nvjpegStatus_t nvjpegDecodeParamsCreate(nvjpegHandle_t, nvjpegDecodeParams_t*);
nvjpegStatus_t nvjpegDecodeParamsDestroy(nvjpegDecodeParams_t);
nvjpegStatus_t nvjpegDecodeParamsSetOutputFormat(nvjpegDecodeParams_t, nvjpegOutputFormat_t);
nvjpegStatus_t nvjpegDecodeParamsSetROI(nvjpegDecodeParams_t, int, int, int, int);
}
#endif
