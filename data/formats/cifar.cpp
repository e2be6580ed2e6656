// A record is a label, or a coarse and a fine one, and then planes of red, green and blue.

#include "base/checksum.h"
#include "data/formats/shard.h"

namespace trainerd {
namespace {

// The fine label, or -1.
Index label_of(std::string_view record, Index label_bytes) {
  const Index first = static_cast<unsigned char>(record[0]);
  const Index last = static_cast<unsigned char>(record[label_bytes - 1]);
  const bool is_sound = label_bytes == 1 ? first < 10 : first < 20 && last < 100;
  return is_sound ? last : -1;
}

}  // namespace

Index cifar_label_bytes(std::string_view start) {
  Index best = 0;
  Index most_sound = 0;
  for (const Index label_bytes : {1, 2}) {
    const Index size = label_bytes + kCifarImageBytes;
    const Index records = std::ssize(start) / size;
    Index sound = 0;
    for (Index i = 0; i < records; ++i) sound += label_of(start.substr(i * size), label_bytes) >= 0;
    if (10 * sound < 9 * records || sound <= most_sound) continue;
    best = label_bytes;
    most_sound = sound;
  }
  return best;
}

void scan_cifar(Stream& stream, Index base, Split split, ScanBuilder& builder) {
  const Index label_bytes = cifar_label_bytes(stream.peek(kCifarSniffBytes));
  if (label_bytes == 0) return;
  builder.scan.format = Scan::Format::cifar;
  const Index size = label_bytes + kCifarImageBytes;
  for (std::string_view record; !(record = stream.peek(size)).empty(); stream.skip(size)) {
    const Index offset = base + stream.position();
    if (std::ssize(record) < size) {
      builder.add_flaw(offset, "is cut short");
    } else if (const Index label = label_of(record, label_bytes); label < 0) {
      builder.add_flaw(offset, "has a label that CIFAR does not");
    } else {
      builder.add_image({label, "", split}, {offset + label_bytes, offset + size},
                        crc32c(bytes_of(record.substr(label_bytes))));
    }
  }
}

}  // namespace trainerd
