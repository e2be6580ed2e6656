#include "data/image/codec.h"

namespace trainerd {

// After its name the segment is a TIFF file: a byte order, the offset of a directory, and there a
// count and 12 bytes for each tag.
int exif_orientation(std::string_view segment) {
  constexpr std::string_view kName("Exif\0\0", 6);
  constexpr Index kOrientationTag = 0x0112;
  constexpr Index kEntryBytes = 12;
  if (!segment.starts_with(kName)) return 1;
  const std::string_view tiff = segment.substr(kName.size());
  const bool is_little_endian = tiff.starts_with("II");
  const auto number = [&](Index offset, Index length) {
    Index value = 0;
    if (offset + length > std::ssize(tiff)) return value;
    for (Index i = 0; i < length; ++i) {
      const Index place = is_little_endian ? length - 1 - i : i;
      value = value << 8 | static_cast<unsigned char>(tiff[offset + place]);
    }
    return value;
  };
  const Index directory = number(4, 4);
  const Index end = std::min(directory + 2 + number(directory, 2) * kEntryBytes, std::ssize(tiff));
  for (Index entry = directory + 2; entry < end; entry += kEntryBytes) {
    if (number(entry, 2) != kOrientationTag) continue;
    const Index value = number(entry + 8, 2);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

}  // namespace trainerd
