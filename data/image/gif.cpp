// This file reads the first frame of a GIF with giflib.

#include <gif_lib.h>

#include <algorithm>

#include "data/image/codec.h"

namespace trainerd::inline data {
namespace {

class GifReader final : public ImageReader {
 public:
  GifReader(std::string_view bytes, const PixelOptions& options)
      : unread_(bytes), options_(options) {
    int error = 0;
    file_.reset(DGifOpen(this, read_bytes, &error));
    if (!file_) throw_damaged(error);
    find_first_frame();
    read_palette();
  }
  GifReader(const GifReader&) = delete;
  GifReader& operator=(const GifReader&) = delete;

  // Like Pillow, this enlarges a canvas that is too small for the frame.
  ImageShape shape() const override {
    const GifImageDesc& frame = file_->Image;
    return {options_.channels_of(has_color_, has_alpha()),
            std::max(file_->SHeight, frame.Top + frame.Height),
            std::max(file_->SWidth, frame.Left + frame.Width)};
  }
  bool has_alpha() const override { return transparent_index_ != NO_TRANSPARENT_COLOR; }

  void read(Index /*downscale*/, Range columns, Range rows, Index channels, Patch& patch) override {
    const std::vector<GifPixelType> indices = read_canvas();
    Patch colors;
    Raster::of_rgba(palette_.data(), kColors, has_alpha())
        .convert(options_, {0, kColors}, {0, 1}, channels, colors);
    patch.reset(columns, rows, channels);
    const Index width = shape().width;
    std::uint8_t* to = patch.row(0);
    for (Index y = rows.begin; y < rows.end; ++y) {
      for (Index x = columns.begin; x < columns.end; ++x) {
        to = std::copy_n(colors.row(0) + indices[y * width + x] * channels, channels, to);
      }
    }
  }

 private:
  static constexpr int kColors = 256;

  struct Closer {
    void operator()(GifFileType* file) const { DGifCloseFile(file, nullptr); }
  };

  static int read_bytes(GifFileType* file, GifByteType* into, int count) {
    auto& reader = *static_cast<GifReader*>(file->UserData);
    const std::size_t copied = reader.unread_.copy(reinterpret_cast<char*>(into), count);
    reader.unread_.remove_prefix(copied);
    reader.is_truncated_ |= static_cast<int>(copied) < count;
    return static_cast<int>(copied);
  }

  [[noreturn]] void throw_damaged(int error) const {
    if (is_truncated_) throw BadRecord("is a truncated GIF");
    const char* text = GifErrorString(error);
    throw BadRecord("is a damaged GIF ({})", text != nullptr ? text : "unknown error");
  }

  void check(int status) const {
    if (status == GIF_ERROR) throw_damaged(file_->Error);
  }

  void find_first_frame() {
    for (GifRecordType type = UNDEFINED_RECORD_TYPE; type != IMAGE_DESC_RECORD_TYPE;) {
      check(DGifGetRecordType(file_.get(), &type));
      if (type == TERMINATE_RECORD_TYPE) throw BadRecord("is a GIF with no frame");
      if (type == EXTENSION_RECORD_TYPE) read_extension();
    }
    check(DGifGetImageDesc(file_.get()));
    if (file_->Image.Width == 0 || file_->Image.Height == 0) {
      throw BadRecord("is a GIF whose first frame is empty");
    }
  }

  // The first byte of each block is its length.
  void read_extension() {
    int code = 0;
    GifByteType* block = nullptr;
    check(DGifGetExtension(file_.get(), &code, &block));
    GraphicsControlBlock control{};
    if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr &&
        DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK) {
      transparent_index_ = control.TransparentColor;
    }
    while (block != nullptr) check(DGifGetExtensionNext(file_.get(), &block));
  }

  // An index beyond the palette is black. Without a palette, each index is its own gray level.
  void read_palette() {
    const ColorMapObject* map =
        file_->Image.ColorMap != nullptr ? file_->Image.ColorMap : file_->SColorMap;
    for (int i = 0; i < kColors; ++i) {
      const auto level = static_cast<GifByteType>(map == nullptr ? i : 0);
      const GifColorType color = map != nullptr && i < map->ColorCount
                                     ? map->Colors[i]
                                     : GifColorType{level, level, level};
      const std::uint8_t alpha = i == transparent_index_ ? 0 : 255;
      palette_[i] = {color.Red, color.Green, color.Blue, alpha};
      has_color_ |= color.Red != color.Green || color.Red != color.Blue;
    }
  }

  std::vector<GifPixelType> read_canvas() {
    const ImageShape canvas = shape();
    const GifImageDesc& frame = file_->Image;
    std::vector<GifPixelType> indices(canvas.height * canvas.width,
                                      has_alpha() ? transparent_index_ : 0);
    const auto read_rows = [&](Index first, Index step) {
      for (Index y = first; y < frame.Height; y += step) {
        GifPixelType* row = &indices[(frame.Top + y) * canvas.width + frame.Left];
        check(DGifGetLine(file_.get(), row, frame.Width));
      }
    };
    if (frame.Interlace) {
      for (const auto& [first, step] : {std::pair{0, 8}, {4, 8}, {2, 4}, {1, 2}}) {
        read_rows(first, step);
      }
    } else {
      read_rows(0, 1);
    }
    return indices;
  }

  std::string_view unread_;
  PixelOptions options_;
  bool is_truncated_ = false;
  std::unique_ptr<GifFileType, Closer> file_;
  int transparent_index_ = NO_TRANSPARENT_COLOR;
  std::array<std::array<std::uint8_t, 4>, kColors> palette_{};
  bool has_color_ = false;
};

}  // namespace

bool is_gif(std::string_view bytes) {
  return bytes.starts_with("GIF87a") || bytes.starts_with("GIF89a");
}

std::unique_ptr<ImageReader> open_gif(std::string_view bytes, const PixelOptions& options) {
  return std::make_unique<GifReader>(bytes, options);
}

}  // namespace trainerd::inline data
