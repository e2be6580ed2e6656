// This file reads the first page of a TIFF with libtiff.

#include <tiffio.h>

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "data/image/codec.h"
#include "data/image/memory_file.h"

namespace trainerd::inline data {
namespace {

constexpr Index kMaxTiffAllocation =
    8 * kMaxPixels;  // One strip may hold all of a 16-bit RGBA image.

class TiffReader final : public ImageReader {
 public:
  TiffReader(std::string_view bytes, const PixelOptions& options)
      : file_{bytes}, options_(options) {
    open();
    width_ = tag<std::uint32_t>(TIFFTAG_IMAGEWIDTH);
    height_ = tag<std::uint32_t>(TIFFTAG_IMAGELENGTH);
    bits_ = tag<std::uint16_t>(TIFFTAG_BITSPERSAMPLE);
    samples_ = tag<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
    photometric_ = tag<std::uint16_t>(TIFFTAG_PHOTOMETRIC);
    require_integer_samples();
    find_alpha();
    std::array<char, kMessageBytes> why{};
    if (!has_plain_samples() && TIFFRGBAImageOK(tiff_.get(), why.data()) == 0) {
      throw_unsupported(why.data());
    }
    if (!has_plain_samples() && ((has_alpha() && options.background) || is_16_bit())) {
      throw_unsupported("it has alpha or 16 bits, but is neither gray nor RGB");
    }
  }
  TiffReader(const TiffReader&) = delete;
  TiffReader& operator=(const TiffReader&) = delete;

  ImageShape shape() const override {
    return {options_.channels_of(!is_gray(), has_alpha()), height_, width_};
  }
  int orientation() const override {
    return std::clamp<int>(tag<std::uint16_t>(TIFFTAG_ORIENTATION), 1, 8);
  }
  bool has_alpha() const override { return alpha_ != Raster::Alpha::none; }
  bool is_16_bit() const override { return bits_ == 16; }

  void read(Index /*downscale*/, Range columns, Range rows, Index channels, Patch& patch) override {
    require_modest_tiles();
    error_.clear();  // libtiff has opened the file in spite of any earlier errors.
    std::vector<std::uint8_t> buffer;
    const Raster raster = has_plain_samples() ? read_samples(buffer) : read_as_rgb(buffer);
    if (!error_.empty()) throw_damaged();
    raster.convert(options_, columns, rows, channels, patch);
  }

 private:
  static constexpr std::size_t kMessageBytes = 1024;  // libtiff's interface fixes this size.

  // The handlers belong to this file alone, and returning 1 keeps libtiff from printing.
  static int on_error(TIFF* /*tiff*/, void* error, const char* /*module*/, const char* format,
                      va_list arguments) {
    std::array<char, kMessageBytes> text{};
    std::vsnprintf(text.data(), text.size(), format, arguments);
    auto& first = *static_cast<std::string*>(error);
    if (first.empty()) first = text.data();
    return 1;
  }

  // The JPEG and fax decoders only warn of lost data and fill in the rest, so that is an error
  // here.
  static int on_warning(TIFF* tiff, void* error, const char* module, const char* format,
                        va_list arguments) {
    std::string text;
    on_error(tiff, &text, module, format, arguments);
    auto& first = *static_cast<std::string*>(error);
    for (const char* words : {"premature", "bad huffman code", "line length mismatch"}) {
      if (first.empty() && lower_case(text).find(words) != std::string::npos) first = text;
    }
    return 1;
  }

  void open() {
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(
        TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
    if (!options) throw std::bad_alloc();
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), kMaxTiffAllocation);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), on_error, &error_);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), on_warning, &error_);
    const auto read = [](thandle_t file, void* into, tmsize_t count) -> tmsize_t {
      return MemoryFile::of(file).read(into, count) ? count : 0;
    };
    const auto write = [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; };
    const auto seek = [](thandle_t file, toff_t offset, int origin) -> toff_t {
      const bool is_valid = MemoryFile::of(file).seek(static_cast<Index>(offset), origin);
      return is_valid ? MemoryFile::of(file).position : -1;
    };
    const auto close = [](thandle_t) { return 0; };
    const auto size = [](thandle_t file) -> toff_t { return MemoryFile::of(file).bytes.size(); };
    tiff_.reset(TIFFClientOpenExt("TIFF", "r", &file_, read, write, seek, close, size, nullptr,
                                  nullptr, options.get()));
    if (!tiff_) throw_damaged();
  }

  template <class Value>
  Value tag(std::uint32_t id) const {
    Value value = 0;
    TIFFGetFieldDefaulted(tiff_.get(), id, &value);
    return value;
  }

  [[noreturn]] void throw_damaged() const {
    throw BadRecord("is a damaged or truncated TIFF{}",
                    error_.empty() ? "" : fmt::format(" ({})", printable(error_)));
  }
  [[noreturn]] static void throw_unsupported(std::string_view why) {
    throw BadRecord("is a TIFF of an unsupported kind ({}). Convert it to PNG", printable(why));
  }

  bool is_gray() const {
    return photometric_ == PHOTOMETRIC_MINISBLACK || photometric_ == PHOTOMETRIC_MINISWHITE;
  }
  // libtiff's conversion to RGB would lose the low byte, and the colors of transparent pixels.
  bool has_plain_samples() const {
    return (is_gray() || photometric_ == PHOTOMETRIC_RGB) && (bits_ == 8 || bits_ == 16);
  }
  Index colors() const {
    if (is_gray() || photometric_ == PHOTOMETRIC_PALETTE) return 1;
    return photometric_ == PHOTOMETRIC_SEPARATED ? 4 : 3;
  }

  void require_integer_samples() const {
    const auto format = tag<std::uint16_t>(TIFFTAG_SAMPLEFORMAT);
    const bool is_unsigned = format == SAMPLEFORMAT_UINT || format == SAMPLEFORMAT_VOID;
    if (!is_unsigned || bits_ > 16 || !std::has_single_bit(static_cast<unsigned>(bits_))) {
      throw BadRecord("is a TIFF of {}-bit {}. Convert it to unsigned integers of 8 or 16 bits",
                      bits_,
                      is_unsigned                  ? "integers"
                      : format == SAMPLEFORMAT_INT ? "signed integers"
                                                   : "floating-point numbers");
    }
    if ((tag<std::uint32_t>(TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE) != 0) {
      throw_unsupported("its first page is only a preview, as in a camera's raw file");
    }
  }

  // A fourth sample of RGB may be padding. Any other band that is not alpha would be lost.
  void find_alpha() {
    std::uint16_t count = 0;
    const std::uint16_t* kinds = nullptr;
    TIFFGetFieldDefaulted(tiff_.get(), TIFFTAG_EXTRASAMPLES, &count, &kinds);
    const int kind = count > 0 && samples_ > colors() ? kinds[0] : EXTRASAMPLE_UNSPECIFIED;
    if (kind == EXTRASAMPLE_ASSOCALPHA) alpha_ = Raster::Alpha::premultiplied;
    if (kind == EXTRASAMPLE_UNASSALPHA) alpha_ = Raster::Alpha::straight;
    const bool may_have_extra = has_alpha() || photometric_ == PHOTOMETRIC_RGB;
    if (samples_ < colors() || samples_ > colors() + (may_have_extra ? 1 : 0)) {
      throw BadRecord(
          "is a TIFF with {}, which is not gray, RGB or CMYK. Convert it to one of those",
          count_of(samples_, "band"));
    }
  }

  // The size of a tile does not follow from that of the image, so it needs its own limit.
  void require_modest_tiles() const {
    constexpr Index kAlwaysAllowed = 2048 * 2048;
    if (TIFFIsTiled(tiff_.get()) == 0) return;
    const Index width = tag<std::uint32_t>(TIFFTAG_TILEWIDTH);
    const Index height = tag<std::uint32_t>(TIFFTAG_TILELENGTH);
    const Index limit = std::clamp(4 * width_ * height_, kAlwaysAllowed, kMaxPixels);
    if (width > 0 && height > 0 && height <= limit / width) return;
    throw BadRecord("is a TIFF with tiles of {}x{} pixels, but the limit is {}", width, height,
                    limit);
  }

  // A strip is read like a tile that is as wide as the image.
  Raster read_samples(std::vector<std::uint8_t>& buffer) {
    TIFF* tiff = tiff_.get();
    const bool is_planar = tag<std::uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
    const Index planes = is_planar ? samples_ : 1;
    const Index pixel_bytes = samples_ / planes * bits_ / 8;
    const bool is_tiled = TIFFIsTiled(tiff) != 0;
    const Index tile_width = is_tiled ? tag<std::uint32_t>(TIFFTAG_TILEWIDTH) : width_;
    const Index tile_height =
        is_tiled ? tag<std::uint32_t>(TIFFTAG_TILELENGTH)
                 : std::clamp<Index>(tag<std::uint32_t>(TIFFTAG_ROWSPERSTRIP), 1, height_);
    std::vector<std::uint8_t> tile(tile_height * tile_width * pixel_bytes);
    buffer.resize(planes * height_ * width_ * pixel_bytes);
    for (Index plane = 0; plane < planes; ++plane) {
      for (Index top = 0; top < height_; top += tile_height) {
        const Index rows = std::min(tile_height, height_ - top);
        for (Index left = 0; left < width_; left += tile_width) {
          const Index bytes =
              is_tiled ? TIFFReadEncodedTile(tiff, TIFFComputeTile(tiff, left, top, 0, plane),
                                             tile.data(), std::ssize(tile))
                       : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, top, plane), tile.data(),
                                              std::ssize(tile));
          if (bytes < rows * tile_width * pixel_bytes) throw_damaged();
          for (Index y = 0; y < rows; ++y) {
            std::copy_n(&tile[y * tile_width * pixel_bytes],
                        std::min(tile_width, width_ - left) * pixel_bytes,
                        &buffer[((plane * height_ + top + y) * width_ + left) * pixel_bytes]);
          }
        }
      }
    }
    return {.samples = buffer.data(),
            .is_16_bit = is_16_bit(),
            .colors = colors(),
            .alpha = alpha_,
            .is_white_zero = photometric_ == PHOTOMETRIC_MINISWHITE,
            .row_step = width_ * samples_ / planes,
            .pixel_step = samples_ / planes,
            .channel_step = is_planar ? height_ * width_ : 1};
  }

  // libtiff converts palettes, fewer than 8 bits, YCbCr, CMYK and Lab.
  Raster read_as_rgb(std::vector<std::uint8_t>& buffer) {
    static_assert(std::endian::native == std::endian::little,
                  "libtiff's ABGR words are RGBA bytes");
    std::array<char, kMessageBytes> why{};
    TIFFRGBAImage image{};
    if (TIFFRGBAImageBegin(&image, tiff_.get(), /*stoponerr=*/1, why.data()) == 0) {
      throw_unsupported(why.data());
    }
    const std::unique_ptr<TIFFRGBAImage, void (*)(TIFFRGBAImage*)> owner(&image, TIFFRGBAImageEnd);
    image.req_orientation = image.orientation;  // libtiff can flip, but decode() can also rotate.
    buffer.resize(4 * height_ * width_);
    auto* words = reinterpret_cast<std::uint32_t*>(buffer.data());
    if (TIFFRGBAImageGet(&image, words, width_, height_) == 0) throw_damaged();
    return Raster::of_rgba(words, width_, /*has_alpha=*/false);
  }

  MemoryFile file_;
  PixelOptions options_;
  std::string error_;  // This is libtiff's first complaint.
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_{nullptr, TIFFClose};
  Index width_ = 0;
  Index height_ = 0;
  Index bits_ = 0;
  Index samples_ = 0;
  int photometric_ = 0;
  Raster::Alpha alpha_ = Raster::Alpha::none;
};

}  // namespace

// A plus sign marks BigTIFF.
bool is_tiff(std::string_view bytes) {
  using namespace std::string_view_literals;
  return is_among(bytes.substr(0, 4), {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv});
}

std::unique_ptr<ImageReader> open_tiff(std::string_view bytes, const PixelOptions& options) {
  return std::make_unique<TiffReader>(bytes, options);
}

}  // namespace trainerd::inline data
