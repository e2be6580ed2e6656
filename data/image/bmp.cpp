// This file reads a BMP with FreeImage.

#include <FreeImage.h>

#include <algorithm>
#include <bit>

#include "data/image/codec.h"
#include "data/image/memory_file.h"

namespace trainerd::inline data {
namespace {

constexpr Index kBmpInfoOffset = 14;
constexpr Index kOs2InfoBytes = 12;

// The result is 0 past the end of the file.
std::uint32_t little_endian_at(std::string_view bytes, Index offset) {
  std::uint32_t value = 0;
  if (offset + 4 > std::ssize(bytes)) return value;
  for (Index i = 3; i >= 0; --i) value = value << 8 | static_cast<std::uint8_t>(bytes[offset + i]);
  return value;
}

// FreeImage reads the simplest kind of BMP well. But Debian's build refuses the longer headers that
// most programs write, and no build applies the masks of 32-bit pixels or turns a top-down RLE
// file. So it gets a copy with a simple header, and this class sees to the masks and the order of
// rows.
class BmpReader final : public ImageReader {
 public:
  BmpReader(std::string_view bytes, const PixelOptions& options)
      : bytes_(bytes), options_(options) {
    if (field(Field::size) != kOs2InfoBytes) simplify_header();
    const Bitmap header = load(FIF_LOAD_NOPIXELS);
    width_ = FreeImage_GetWidth(header.get());
    height_ = FreeImage_GetHeight(header.get()) - spare_rows_;
    bits_ = FreeImage_GetBPP(header.get());
    const std::span palette(FreeImage_GetPalette(header.get()),
                            FreeImage_GetColorsUsed(header.get()));
    has_color_ = palette.empty() || std::ranges::any_of(palette, [](const RGBQUAD& color) {
                   return color.rgbRed != color.rgbGreen || color.rgbRed != color.rgbBlue;
                 });
  }

  ImageShape shape() const override { return {has_color_ ? 3 : 1, height_, width_}; }
  bool has_alpha() const override { return masks_[3] != 0; }

  void read(Index /*downscale*/, Range columns, Range rows, Index channels, Patch& patch) override {
    Bitmap bitmap = load(BMP_DEFAULT);
    if (bits_ <= 8) bitmap.reset(FreeImage_ConvertTo24Bits(bitmap.get()));
    if (!bitmap) throw std::bad_alloc();
    Raster raster{.samples = FreeImage_GetScanLine(bitmap.get(), is_top_down_ ? 0 : height_ - 1),
                  .row_step = (is_top_down_ ? 1 : -1) * Index{FreeImage_GetPitch(bitmap.get())},
                  .pixel_step = FreeImage_GetBPP(bitmap.get()) / 8};
    std::vector<std::uint8_t> unpacked;
    if (bits_ == 16 || bits_ == 32) {
      unpacked = unpack(raster);
      raster = Raster::of_rgba(unpacked.data(), width_, has_alpha());
    } else {
      raster.samples = static_cast<const std::uint8_t*>(raster.samples) + FI_RGBA_RED;
      raster.channel_step = FI_RGBA_GREEN - FI_RGBA_RED;
    }
    raster.convert(options_, columns, rows, channels, patch);
  }

 private:
  using Bitmap = std::unique_ptr<FIBITMAP, void (*)(FIBITMAP*)>;
  using Masks = std::array<std::uint32_t, 4>;  // They select red, green, blue and alpha.

  // These are offsets in the info header. The bits per pixel share a word with the planes.
  enum class Field { size = 0, width = 4, height = 8, bits = 12, compression = 16, masks = 40 };

  std::uint32_t field(Field at, Index word = 0) const {
    return little_endian_at(bytes_, kBmpInfoOffset + static_cast<Index>(at) + 4 * word);
  }
  void set_field(Field at, std::uint32_t value) {
    for (Index i = 0; i < 4; ++i) {
      bytes_[kBmpInfoOffset + static_cast<Index>(at) + i] = static_cast<char>(value >> 8 * i);
    }
  }

  void simplify_header() {
    constexpr Index kSimpleInfoBytes = 40;
    constexpr Index kMaxPaletteBytes = 4 * 256;
    const Index palette = kBmpInfoOffset + field(Field::size);
    if (std::ssize(bytes_) < palette) throw_ends_early();
    // FreeImage would allocate rows of one length and read rows of another.
    if (static_cast<std::int32_t>(field(Field::width)) < 0) {
      throw BadRecord("is a BMP with a negative width");
    }
    read_compression();
    const Index height = static_cast<std::int32_t>(field(Field::height));
    is_top_down_ = height < 0;
    set_field(Field::height, std::min<Index>(std::abs(height) + spare_rows_, INT32_MAX));
    set_field(Field::size, kSimpleInfoBytes);
    // The palette follows the header. The file says where the pixels are, so they need not move.
    const Index pixels = little_endian_at(bytes_, kBmpInfoOffset - 4);
    const std::string colors =
        bytes_.substr(palette, std::clamp<Index>(pixels - palette, 0, kMaxPaletteBytes));
    std::ranges::copy(colors, bytes_.begin() + kBmpInfoOffset + kSimpleInfoBytes);
  }

  void read_compression() {
    enum : std::uint32_t { kNone, kRle8, kRle4, kMasks, kMasksWithAlpha = 6 };
    constexpr Index kInfoBytesWithAlpha = 56;
    constexpr Index kMaxRleBytes = 32 << 20;  // FreeImage's column counter could overflow beyond.
    const std::uint32_t compression = field(Field::compression);
    const std::uint32_t bits = field(Field::bits) >> 16;
    if ((compression == kRle8 && bits == 8) || (compression == kRle4 && bits == 4)) {
      if (std::ssize(bytes_) > kMaxRleBytes) {
        throw BadRecord("is a run-length encoded BMP of more than {} MiB", kMaxRleBytes >> 20);
      }
      // Debian's build fails if the last row has its own end code, unless another row could follow.
      spare_rows_ = compression == kRle8 ? 1 : 0;
    } else if ((compression == kMasks || compression == kMasksWithAlpha) &&
               (bits == 16 || bits == 32)) {
      const bool has_alpha =
          compression == kMasksWithAlpha || field(Field::size) >= kInfoBytesWithAlpha;
      masks_ = {};
      for (int c = 0; c < (has_alpha ? 4 : 3); ++c) masks_[c] = field(Field::masks, c);
      set_field(Field::compression, kNone);
    } else if (compression != kNone) {
      throw BadRecord("is a BMP with the unsupported compression {}. Convert it to PNG",
                      compression);
    } else if (bits == 16) {
      masks_ = {0x7C00, 0x3E0, 0x1F, 0};
    }
  }

  [[noreturn]] static void throw_ends_early() { throw BadRecord("is a BMP whose data ends early"); }

  // FreeImage ignores most failed reads, so a truncated file is noticed here.
  Bitmap load(int flags) const {
    MemoryFile file{bytes_};
    FreeImageIO io{};
    io.read_proc = [](void* into, unsigned size, unsigned count, fi_handle handle) {
      return MemoryFile::of(handle).read(into, std::size_t{size} * count) ? count : 0U;
    };
    io.seek_proc = [](fi_handle handle, long offset, int origin) {
      return MemoryFile::of(handle).seek(offset, origin) ? 0 : -1;
    };
    io.tell_proc = [](fi_handle handle) -> long { return MemoryFile::of(handle).position; };
    Bitmap bitmap(FreeImage_LoadFromHandle(FIF_BMP, &io, &file, flags), FreeImage_Unload);
    if (file.is_overrun) throw_ends_early();
    if (!bitmap) throw BadRecord("is a BMP that is damaged or of an unsupported kind");
    return bitmap;
  }

  // This turns pixels of 16 or 32 bits into RGBA bytes.
  std::vector<std::uint8_t> unpack(const Raster& packed) const {
    std::vector<std::uint8_t> pixels(4 * height_ * width_);
    for (int c = 0; c < 4; ++c) {
      if (masks_[c] == 0) continue;
      const int shift = std::countr_zero(masks_[c]);
      const std::uint64_t most = masks_[c] >> shift;
      for (Index y = 0; y < height_; ++y) {
        const auto* from = static_cast<const std::uint8_t*>(packed.samples) + y * packed.row_step;
        for (Index x = 0; x < width_; ++x, from += packed.pixel_step) {
          std::uint32_t pixel = from[0] | from[1] << 8;
          if (bits_ == 32) pixel |= from[2] << 16 | std::uint32_t{from[3]} << 24;
          const std::uint64_t value = pixel >> shift & most;
          pixels[4 * (y * width_ + x) + c] = most == 255 ? value : value * 255 / most;
        }
      }
    }
    return pixels;
  }

  std::string bytes_;
  PixelOptions options_;
  Index width_ = 0;
  Index height_ = 0;
  Index bits_ = 0;
  bool has_color_ = true;
  bool is_top_down_ = false;
  Index spare_rows_ = 0;
  Masks masks_{0xFF0000, 0xFF00, 0xFF, 0};
};

}  // namespace

// Text may begin with "BM" too, so the length of the info header must be one that exists.
bool is_bmp(std::string_view bytes) {
  constexpr std::array<std::uint32_t, 7> kInfoBytes{12, 40, 52, 56, 64, 108, 124};
  return bytes.starts_with("BM") &&
         std::ranges::count(kInfoBytes, little_endian_at(bytes, kBmpInfoOffset)) > 0;
}

std::unique_ptr<ImageReader> open_bmp(std::string_view bytes, const PixelOptions& options) {
  return std::make_unique<BmpReader>(bytes, options);
}

}  // namespace trainerd::inline data
