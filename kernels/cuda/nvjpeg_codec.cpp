#include "kernels/cuda/nvjpeg_codec.h"

#include <dlfcn.h>

#include <array>
#include <utility>

#include "base/error.h"

namespace trainerd::inline kernels::cuda {
namespace {

// nvJPEG's queries answer 0 for yes.
constexpr int kNvjpegSupports = 0;

void require(nvjpegStatus_t status, const char* action) {
  if (status == NVJPEG_STATUS_SUCCESS) return;
  throw Failure("nvJPEG could not {} (status {}). Use --decode=cpu", action,
                static_cast<int>(status));
}

// Despite their names, the last three also come from images that other decoders accept. If the GPU
// itself has failed, the caller learns that when it waits for the stream.
bool may_be_caused_by_an_image(nvjpegStatus_t status) {
  return status == NVJPEG_STATUS_BAD_JPEG || status == NVJPEG_STATUS_JPEG_NOT_SUPPORTED ||
         status == NVJPEG_STATUS_IMPLEMENTATION_NOT_SUPPORTED ||
         status == NVJPEG_STATUS_INCOMPLETE_BITSTREAM ||
         status == NVJPEG_STATUS_INVALID_PARAMETER || status == NVJPEG_STATUS_EXECUTION_FAILED ||
         status == NVJPEG_STATUS_INTERNAL_ERROR;
}

const unsigned char* unsigned_data(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

}  // namespace

void* NvjpegCodec::find_function(const char* name) {
  const std::string library = fmt::format("libnvjpeg.so.{}", CUDART_VERSION / 1000);
  void* handle = dlopen(library.c_str(), RTLD_NOW);
  void* function = handle != nullptr ? dlsym(handle, name) : nullptr;
  if (function == nullptr) throw BadInput("cannot use nvJPEG: {}. Use --decode=cpu", dlerror());
  return function;
}

NvjpegCodec::NvjpegCodec(Index max_batch_size) {
  nvjpegHandle_t handle = nullptr;
  const auto create = [&](nvjpegBackend_t backend) {
    return library_.nvjpegCreateEx(backend, nullptr, nullptr,
                                   NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION, &handle);
  };
  // Only some GPUs have hardware JPEG decoders.
  if (create(NVJPEG_BACKEND_HARDWARE) != NVJPEG_STATUS_SUCCESS) {
    require(create(NVJPEG_BACKEND_GPU_HYBRID), "start");
  }
  handle_.reset(handle);
  nvjpegJpegState_t state = nullptr;
  require(library_.nvjpegJpegStateCreate(handle, &state), "start");
  state_.reset(state);
  for (Index n = 0; n < max_batch_size; ++n) {
    nvjpegDecodeParams_t parameters = nullptr;
    require(library_.nvjpegDecodeParamsCreate(handle, &parameters), "start");
    parameters_.emplace_back(parameters, library_.nvjpegDecodeParamsDestroy);
    require(library_.nvjpegDecodeParamsSetOutputFormat(parameters, NVJPEG_OUTPUT_RGBI), "start");
  }
}

NvjpegCodec::Support NvjpegCodec::support_for(const JpegTask& task) {
  if (!has_usual_format(task) || !parse_header(task.bytes)) return Support::none;
  if (task.region) {
    int answer = -1;
    const nvjpegStatus_t status = library_.nvjpegDecodeBatchedSupportedEx(
        handle_.get(), header_.get(), parameters_for(0, task.region), &answer);
    if (status == NVJPEG_STATUS_SUCCESS && answer == kNvjpegSupports) return Support::region;
  }
  // A back end that gives no answer gets the image, since a wrong guess only costs time.
  int answer = kNvjpegSupports;
  const nvjpegStatus_t status =
      library_.nvjpegDecodeBatchedSupported(handle_.get(), header_.get(), &answer);
  return status == NVJPEG_STATUS_SUCCESS && answer != kNvjpegSupports ? Support::none
                                                                      : Support::whole;
}

bool NvjpegCodec::decode(std::span<const Image> images, cudaStream_t stream) {
  const Index count = std::ssize(images);
  ensure(count > 0 && count <= std::ssize(parameters_), "the codec has room for the images");
  std::vector<const unsigned char*> data;
  std::vector<std::size_t> lengths;
  std::vector<nvjpegImage_t> outputs;
  std::vector<nvjpegDecodeParams_t> parameters;
  bool has_regions = false;
  for (const Image& image : images) {
    data.push_back(unsigned_data(image.bytes));
    lengths.push_back(image.bytes.size());
    outputs.push_back({{image.rgb}, {static_cast<std::size_t>(image.row_bytes)}});
    parameters.push_back(parameters_for(std::ssize(parameters), image.region));
    has_regions |= image.region.has_value();
  }
  if (std::exchange(batch_size_, count) != count) {
    require(library_.nvjpegDecodeBatchedInitialize(handle_.get(), state_.get(),
                                                   static_cast<int>(count), 1, NVJPEG_OUTPUT_RGBI),
            "prepare a batch");
  }
  // A back end that knows no regions may lack the extended call altogether.
  const nvjpegStatus_t status =
      has_regions
          ? library_.nvjpegDecodeBatchedEx(handle_.get(), state_.get(), data.data(), lengths.data(),
                                           outputs.data(), parameters.data(), stream)
          : library_.nvjpegDecodeBatched(handle_.get(), state_.get(), data.data(), lengths.data(),
                                         outputs.data(), stream);
  if (may_be_caused_by_an_image(status)) {
    batch_size_ = 0;  // A state must be initialized again after a failure.
    return false;
  }
  require(status, "decode");
  return true;
}

// This accepts only the chroma subsamplings that every back end of nvJPEG can decode.
bool NvjpegCodec::has_usual_format(const JpegTask& task) const {
  int components = 0;
  nvjpegChromaSubsampling_t sampling = NVJPEG_CSS_UNKNOWN;
  std::array<int, NVJPEG_MAX_COMPONENT> widths{};
  std::array<int, NVJPEG_MAX_COMPONENT> heights{};
  const nvjpegStatus_t status =
      library_.nvjpegGetImageInfo(handle_.get(), unsigned_data(task.bytes), task.bytes.size(),
                                  &components, &sampling, widths.data(), heights.data());
  return status == NVJPEG_STATUS_SUCCESS && widths[0] == task.width && heights[0] == task.height &&
         (sampling == NVJPEG_CSS_444 || sampling == NVJPEG_CSS_422 || sampling == NVJPEG_CSS_420 ||
          sampling == NVJPEG_CSS_GRAY);
}

bool NvjpegCodec::parse_header(std::string_view bytes) {
  if (!header_) {
    nvjpegJpegStream_t header = nullptr;
    require(library_.nvjpegJpegStreamCreate(handle_.get(), &header), "read a header");
    header_.reset(header);
  }
  const nvjpegStatus_t status = library_.nvjpegJpegStreamParseHeader(
      handle_.get(), unsigned_data(bytes), bytes.size(), header_.get());
  // Up to nvJPEG 13.2, a failure can spoil the object for the images that follow.
  if (status != NVJPEG_STATUS_SUCCESS) header_.reset();
  return status == NVJPEG_STATUS_SUCCESS;
}

nvjpegDecodeParams_t NvjpegCodec::parameters_for(Index n,
                                                 const std::optional<ImageRegion>& region) const {
  constexpr Range kWholeSide{0, -1};  // nvJPEG takes a size of -1 for the whole image.
  const auto [rows, columns] = region.value_or(ImageRegion{kWholeSide, kWholeSide});
  require(library_.nvjpegDecodeParamsSetROI(
              parameters_[n].get(), static_cast<int>(columns.begin), static_cast<int>(rows.begin),
              static_cast<int>(columns.size()), static_cast<int>(rows.size())),
          "select a region");
  return parameters_[n].get();
}

}  // namespace trainerd::inline kernels::cuda
