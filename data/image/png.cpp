#include <png.h>

#include <array>
#include <bit>

#include "base/error.h"
#include "data/image/codec.h"

namespace trainerd::inline data {
namespace {

[[noreturn]] void throw_error(png_structp /*codec*/, png_const_charp text) {
  throw BadRecord("is a damaged PNG ({})", text);
}

class PngReader final : public ImageReader {
 public:
  PngReader(std::string_view bytes, const PixelOptions& options)
      : unread_(bytes),
        options_(options),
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
      if (count > unread.size()) throw BadRecord("is a truncated PNG");
      unread.remove_prefix(unread.copy(reinterpret_cast<char*>(into), count));
    });
    // Color profiles and text chunks are skipped, because they may decompress to any size.
    png_set_keep_unknown_chunks(codec_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(codec_, info_);
    // libpng's answers change once it has been told how to convert the pixels.
    const int color_type = png_get_color_type(codec_, info_);
    has_color_ = (color_type & PNG_COLOR_MASK_COLOR) != 0;
    has_alpha_ = (color_type & PNG_COLOR_MASK_ALPHA) != 0 ||
                 png_get_valid(codec_, info_, PNG_INFO_tRNS) != 0;
    is_16_bit_ = png_get_bit_depth(codec_, info_) == 16;
  }

  ImageShape shape() const override {
    return {options_.channels_of(has_color_, has_alpha_), png_get_image_height(codec_, info_),
            png_get_image_width(codec_, info_)};
  }
  bool has_alpha() const override { return has_alpha_; }
  bool is_16_bit() const override { return is_16_bit_; }

  void read(Index /*downscale*/, Range columns, Range rows, Index channels, Patch& patch) override {
    png_set_expand(codec_);
    if ((has_alpha_ && options_.background) || (is_16_bit_ && options_.range)) {
      return read_with_options(columns, rows, channels, patch);
    }
    png_set_scale_16(codec_);
    png_set_strip_alpha(codec_);
    if (channels == 3 && !has_color_) png_set_gray_to_rgb(codec_);
    if (channels == 1 && has_color_) {
      png_set_rgb_to_gray(codec_, PNG_ERROR_ACTION_NONE, 0.299, 0.587);
    }
    patch.reset({0, shape().width}, {0, shape().height}, channels);
    read_rows(patch.row(0), patch.row_bytes());
  }

 private:
  void read_with_options(Range columns, Range rows, Index channels, Patch& patch) {
    if (std::endian::native == std::endian::little) png_set_swap(codec_);
    const Index colors = has_color_ ? 3 : 1;
    const Index pixel_step = colors + (has_alpha_ ? 1 : 0);
    const Index row_step = shape().width * pixel_step;
    const Index row_bytes = row_step * (is_16_bit_ ? 2 : 1);
    std::vector<std::uint8_t> samples(shape().height * row_bytes);
    read_rows(samples.data(), row_bytes);
    const Raster raster{.samples = samples.data(),
                        .is_16_bit = is_16_bit_,
                        .colors = colors,
                        .alpha = has_alpha_ ? Raster::Alpha::straight : Raster::Alpha::none,
                        .row_step = row_step,
                        .pixel_step = pixel_step};
    raster.convert(options_, columns, rows, channels, patch);
  }

  void read_rows(std::uint8_t* into, Index row_bytes) {
    const int passes = png_set_interlace_handling(codec_);
    png_read_update_info(codec_, info_);
    ensure(static_cast<Index>(png_get_rowbytes(codec_, info_)) == row_bytes,
           "libpng gives the channels that it was asked for");
    const Index height = shape().height;
    for (int pass = 0; pass < passes; ++pass) {
      for (Index y = 0; y < height; ++y) png_read_row(codec_, into + y * row_bytes, nullptr);
    }
  }

  std::string_view unread_;
  PixelOptions options_;
  bool has_color_ = false;
  bool has_alpha_ = false;
  bool is_16_bit_ = false;
  png_structp codec_;
  png_infop info_;
};

}  // namespace

bool is_png(std::string_view bytes) { return bytes.starts_with("\x89PNG\r\n\x1A\n"); }

std::unique_ptr<ImageReader> open_png(std::string_view bytes, const PixelOptions& options) {
  auto reader = std::make_unique<PngReader>(bytes, options);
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

}  // namespace trainerd::inline data
