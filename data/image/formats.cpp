// This file tells the image formats apart by their first bytes.

#include <algorithm>

#include "base/text.h"
#include "data/image/codec.h"

namespace trainerd::inline data {
namespace {

struct ImageFormat {
  std::string_view extension;
  bool (*matches)(std::string_view);
  std::unique_ptr<ImageReader> (*open)(std::string_view, const PixelOptions&);
};

constexpr std::array<ImageFormat, 6> kImageFormats{{
    {"jpg", is_jpeg, [](std::string_view bytes, const PixelOptions&) { return open_jpeg(bytes); }},
    {"png", is_png, open_png},
    {"webp", is_webp, open_webp},
    {"tif", is_tiff, open_tiff},
    {"bmp", is_bmp, open_bmp},
    {"gif", is_gif, open_gif},
}};

const ImageFormat* readable_format(std::string_view start) {
  const auto* found = std::ranges::find_if(
      kImageFormats, [&](const ImageFormat& format) { return format.matches(start); });
  return found != kImageFormats.end() ? found : nullptr;
}

// The name comes with its article. It is null if the bytes are no known image.
const char* unreadable_format(std::string_view start) {
  const std::string_view box = start.substr(std::min<std::size_t>(start.size(), 4), 8);
  if (is_among(box, {"ftypheic", "ftypheix", "ftyphevc", "ftypmif1", "ftypmsf1"})) return "a HEIF";
  if (is_among(box, {"ftypavif", "ftypavis"})) return "an AVIF";
  if (box == "JXL \r\n\x87\n" || start.starts_with("\xFF\x0A")) return "a JPEG XL";
  if (box == "jP  \r\n\x87\n" || start.starts_with("\xFF\x4F\xFF\x51")) return "a JPEG 2000";
  const bool is_netpbm = start.size() > 8 && is_among(start.substr(0, 3), {"P5\n", "P6\n"});
  return is_netpbm ? "a PGM or PPM" : nullptr;
}

}  // namespace

bool is_image(std::string_view start) {
  return readable_format(start) != nullptr || unreadable_format(start) != nullptr;
}

std::string_view image_extension(std::string_view start) {
  const ImageFormat* format = readable_format(start);
  return format != nullptr ? format->extension : "";
}

std::unique_ptr<ImageReader> open_image_file(std::string_view bytes, const PixelOptions& options) {
  if (const ImageFormat* format = readable_format(bytes)) return format->open(bytes, options);
  if (bytes.empty()) throw BadRecord("is empty");
  if (const char* name = unreadable_format(bytes)) {
    throw BadRecord("is {} image. Convert it to JPEG or PNG", name);
  }
  throw BadRecord("is neither a JPEG nor a PNG, WebP, TIFF, BMP or GIF image");
}

}  // namespace trainerd::inline data
