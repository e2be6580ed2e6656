// This file reads a WebP image, or the first frame of an animation, with libwebp.

#include <webp/decode.h>
#include <webp/demux.h>

#include "data/image/codec.h"

namespace trainerd::inline data {
namespace {

[[noreturn]] void throw_damaged_webp() {
  throw BadRecord("is a WebP image that is damaged or truncated");
}

class WebpReader final : public ImageReader {
 public:
  WebpReader(std::string_view bytes, const PixelOptions& options) : options_(options) {
    const WebPData file{reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()};
    const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> demuxer(WebPDemux(&file),
                                                                       WebPDemuxDelete);
    WebPIterator frame{};
    if (!demuxer || WebPDemuxGetFrame(demuxer.get(), 1, &frame) == 0) throw_damaged_webp();
    shape_ = {3, WebPDemuxGetI(demuxer.get(), WEBP_FF_CANVAS_HEIGHT),
              WebPDemuxGetI(demuxer.get(), WEBP_FF_CANVAS_WIDTH)};
    frame_ = frame.fragment;
    left_ = frame.x_offset;
    top_ = frame.y_offset;
    // The canvas is transparent around a smaller frame.
    has_alpha_ = frame.has_alpha != 0 || frame.width < shape_.width || frame.height < shape_.height;
    WebPDemuxReleaseIterator(&frame);

    WebPChunkIterator exif{};
    if (WebPDemuxGetChunk(demuxer.get(), "EXIF", 1, &exif) == 0) return;
    orientation_ =
        exif_orientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
    WebPDemuxReleaseChunkIterator(&exif);
  }

  ImageShape shape() const override { return shape_; }
  int orientation() const override { return orientation_; }
  bool has_alpha() const override { return has_alpha_; }

  // The demuxer has checked that the frame lies within the canvas.
  void read(Index /*downscale*/, Range columns, Range rows, Index channels, Patch& patch) override {
    const Index row_bytes = 4 * shape_.width;
    std::vector<std::uint8_t> canvas(shape_.height * row_bytes);
    const auto frame = std::span(canvas).subspan(top_ * row_bytes + 4 * left_);
    if (WebPDecodeRGBAInto(frame_.bytes, frame_.size, frame.data(), frame.size(),
                           static_cast<int>(row_bytes)) == nullptr) {
      throw_damaged_webp();
    }
    Raster::of_rgba(canvas.data(), shape_.width, has_alpha_)
        .convert(options_, columns, rows, channels, patch);
  }

 private:
  PixelOptions options_;
  ImageShape shape_;
  WebPData frame_{};  // It points into the file's bytes.
  Index left_ = 0;
  Index top_ = 0;
  bool has_alpha_ = false;
  int orientation_ = 1;
};

}  // namespace

bool is_webp(std::string_view bytes) {
  return bytes.starts_with("RIFF") && bytes.size() >= 12 && bytes.substr(8, 4) == "WEBP";
}

std::unique_ptr<ImageReader> open_webp(std::string_view bytes, const PixelOptions& options) {
  return std::make_unique<WebpReader>(bytes, options);
}

}  // namespace trainerd::inline data
