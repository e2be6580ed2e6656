// This header wraps the image libraries behind one interface for decoding, and adds encoders.

#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "data/image/raster.h"

namespace trainerd::inline data {

constexpr Index kMaxPixels = Index{1} << 26;

// An ImageReader has parsed an image's header. It throws BadRecord for any damage.
class ImageReader {
 public:
  virtual ~ImageReader() = default;

  // This is the shape before EXIF rotation, with 1 channel for grayscale and otherwise 3.
  virtual ImageShape shape() const = 0;
  // This is the EXIF orientation, from 1 (upright) to 8.
  virtual int orientation() const { return 1; }
  // This is true if the file has an alpha channel or a transparent color.
  virtual bool has_alpha() const { return false; }
  // This is true if the file has 16 bits per sample, so that --pixel_range applies.
  virtual bool is_16_bit() const { return false; }
  // A plain JPEG is upright, sequential, Huffman-coded, and grayscale or YCbCr.
  virtual bool is_plain_jpeg() const { return false; }
  // The decoder can shrink the image by any power of two up to this one.
  virtual Index max_downscale() const { return 1; }
  // This decodes at least the given part of the downscaled image. It may be called only once.
  virtual void read(Index downscale, Range columns, Range rows, Index channels, Patch& patch) = 0;
};

// This recognizes an image from its first kImageMagicBytes. It also knows some formats that cannot
// be read, such as HEIF, so that those files are reported rather than ignored.
constexpr Index kImageMagicBytes = 32;
bool is_image(std::string_view start);
// This is the usual extension of a readable format, such as "jpg". Otherwise it is empty.
std::string_view image_extension(std::string_view start);

bool is_jpeg(std::string_view bytes);
bool is_png(std::string_view bytes);
bool is_webp(std::string_view bytes);
bool is_tiff(std::string_view bytes);
bool is_bmp(std::string_view bytes);
bool is_gif(std::string_view bytes);

// This selects the Huffman decoder for sequential JPEGs. All choices give the same pixels.
enum class Huffman { automatic, builtin, libjpeg };

// These parse only the header. The bytes must outlive the reader.
std::unique_ptr<ImageReader> open_image_file(std::string_view bytes, const PixelOptions& options);
std::unique_ptr<ImageReader> open_jpeg(std::string_view bytes,
                                       Huffman huffman = Huffman::automatic);
std::unique_ptr<ImageReader> open_png(std::string_view bytes, const PixelOptions& options);
std::unique_ptr<ImageReader> open_webp(std::string_view bytes, const PixelOptions& options);
std::unique_ptr<ImageReader> open_tiff(std::string_view bytes, const PixelOptions& options);
std::unique_ptr<ImageReader> open_bmp(std::string_view bytes, const PixelOptions& options);
std::unique_ptr<ImageReader> open_gif(std::string_view bytes, const PixelOptions& options);

// This is true if our Huffman decoder gives the loaded libjpeg's own pixels. If it does not,
// Huffman::automatic leaves all decoding to the library.
bool builtin_huffman_works();

// A truncated JPEG lacks the end-of-image marker that this looks for.
bool has_jpeg_end(std::string_view bytes);
// This parses EXIF data, with or without the name that a JPEG puts before it. It returns 1 if there
// is no valid orientation.
int exif_orientation(std::string_view exif);

std::string encode_jpeg(ImageShape shape, std::span<const std::uint8_t> pixels, int quality);
std::string encode_png(ImageShape shape, std::span<const std::uint8_t> pixels);

}  // namespace trainerd::inline data
