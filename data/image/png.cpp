#include <png.h>

#include <array>

#include "base/error.h"
#include "data/image/codec.h"

namespace trainerd {
namespace {

[[noreturn]] void throw_error(png_structp /*codec*/, png_const_charp text) {
  throw BadRecord("is a damaged PNG ({})", text);
}

class PngReader final : public ImageReader {
 public:
  explicit PngReader(std::string_view bytes)
      : unread_(bytes),
        codec_(png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, throw_error,
                                      [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(codec_)) {
    ensure(info_ != nullptr, "libpng starts");
  }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() override { png_destroy_read_struct(&codec_, &info_, nullptr); }

  void read_header() {
    png_set_read_fn(codec_, &unread_, [](png_structp codec, png_bytep into, std::size_t count) {
      auto& unread = *static_cast<std::string_view*>(png_get_io_ptr(codec));
      if (count > unread.size()) throw BadRecord("is a PNG that is cut short");
      unread.remove_prefix(unread.copy(reinterpret_cast<char*>(into), count));
    });
    // Colour profiles and texts are of no use here, and may unpack to any size.
    png_set_keep_unknown_chunks(codec_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(codec_, info_);
  }

  ImageShape shape() const override {
    const bool has_colour = (png_get_color_type(codec_, info_) & PNG_COLOR_MASK_COLOR) != 0;
    return {has_colour ? 3 : 1, png_get_image_height(codec_, info_),
            png_get_image_width(codec_, info_)};
  }

  void read(Index /*shrink*/, Range /*columns*/, Range /*rows*/, Index channels,
            Patch& patch) override {
    const ImageShape stored = shape();
    png_set_expand(codec_);
    png_set_scale_16(codec_);
    png_set_strip_alpha(codec_);
    if (channels > stored.channels) png_set_gray_to_rgb(codec_);
    if (channels < stored.channels) {
      png_set_rgb_to_gray(codec_, PNG_ERROR_ACTION_NONE, 0.299, 0.587);
    }
    const int passes = png_set_interlace_handling(codec_);
    png_read_update_info(codec_, info_);
    patch.cover({0, stored.width}, {0, stored.height}, channels);
    ensure(static_cast<Index>(png_get_rowbytes(codec_, info_)) == patch.row_bytes(),
           "libpng gives the channels that it was asked for");
    for (int pass = 0; pass < passes; ++pass) {
      for (Index y = 0; y < stored.height; ++y) png_read_row(codec_, patch.row(y), nullptr);
    }
  }

 private:
  std::string_view unread_;
  png_structp codec_;
  png_infop info_;
};

}  // namespace

bool is_png(std::string_view bytes) { return bytes.starts_with("\x89PNG\r\n\x1A\n"); }

std::unique_ptr<ImageReader> open_png(std::string_view bytes) {
  auto reader = std::make_unique<PngReader>(bytes);
  reader->read_header();
  return reader;
}

std::string encode_png(ImageShape shape, std::span<const std::uint8_t> pixels) {
  constexpr std::array<png_uint_32, 4> kFormats{PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB,
                                                PNG_FORMAT_RGBA};
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.width = shape.width;
  image.height = shape.height;
  image.format = kFormats.at(shape.channels - 1);
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  ensure(png_image_write_to_memory(&image, bytes.data(), &size, 0, pixels.data(), 0, nullptr) != 0,
         "libpng writes an image");
  return bytes.substr(0, size);
}

}  // namespace trainerd
