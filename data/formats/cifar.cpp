// A CIFAR record holds a label (coarse and fine in CIFAR-100), then red, green and blue planes.

#include "base/checksum.h"
#include "data/formats/shard.h"

namespace trainerd::inline data {
namespace {

// This returns the fine label, or -1 if a label is out of range.
Index label_of(std::string_view record, Index label_bytes) {
  const Index first = static_cast<unsigned char>(record[0]);
  const Index last = static_cast<unsigned char>(record[label_bytes - 1]);
  const bool is_valid = label_bytes == 1 ? first < 10 : first < 20 && last < 100;
  return is_valid ? last : -1;
}

}  // namespace

Index cifar_label_bytes(std::string_view start) {
  Index best = 0;
  Index best_valid = 0;
  for (const Index label_bytes : {1, 2}) {
    const Index size = label_bytes + kCifarImageBytes;
    const Index records = std::ssize(start) / size;
    Index valid = 0;
    for (Index i = 0; i < records; ++i) valid += label_of(start.substr(i * size), label_bytes) >= 0;
    if (10 * valid < 9 * records || valid <= best_valid) continue;
    best = label_bytes;
    best_valid = valid;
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
      builder.add_error(offset, "is truncated");
    } else if (const Index label = label_of(record, label_bytes); label < 0) {
      builder.add_error(offset, "has a label outside CIFAR's range");
    } else {
      builder.add_image({label, "", split}, {offset + label_bytes, offset + size},
                        crc32c(bytes_of(record.substr(label_bytes))));
    }
  }
}

}  // namespace trainerd::inline data
