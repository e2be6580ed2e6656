#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "data/image/image.h"

namespace trainerd {

// An image whose header is read. Every fault is a BadRecord.
class ImageReader {
 public:
  virtual ~ImageReader() = default;

  // As it is stored, with 1 channel or, for any colours, 3.
  virtual ImageShape shape() const = 0;
  // EXIF's number, from 1 for upright to 8.
  virtual int orientation() const { return 1; }
  // Whether it is upright, sequential, Huffman-coded, and grey or YCbCr.
  virtual bool is_plain_jpeg() const { return false; }
  // The largest power of two by which it can be shrunk while it is decoded.
  virtual Index most_shrink() const { return 1; }
  // Decodes these pixels of the shrunk image, and perhaps more. It can be called once.
  virtual void read(Index shrink, Range columns, Range rows, Index channels, Patch& patch) = 0;
};

bool is_jpeg(std::string_view bytes);
bool is_png(std::string_view bytes);

// Whose decoder reads a sequential JPEG's codes. The pixels are the same.
enum class Huffman { faster, ours, libjpegs };

// The bytes must outlast the reader.
std::unique_ptr<ImageReader> open_jpeg(std::string_view bytes, Huffman huffman = Huffman::faster);
std::unique_ptr<ImageReader> open_png(std::string_view bytes);

// Whether a JPEG ends with its closing marker, as one that was cut short does not.
bool has_jpeg_end(std::string_view bytes);
// From the content of a JPEG's APP1 segment. 1 if it says nothing sensible.
int exif_orientation(std::string_view segment);

std::string encode_jpeg(ImageShape shape, std::span<const std::uint8_t> pixels, int quality);
std::string encode_png(ImageShape shape, std::span<const std::uint8_t> pixels);

}  // namespace trainerd
