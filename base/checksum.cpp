#include "base/checksum.h"

#include <isa-l/crc.h>

#include <algorithm>

namespace trainerd {

std::uint32_t crc32c(std::span<const std::byte> bytes, std::uint32_t so_far) {
  constexpr std::size_t kMostPerCall = 1 << 30;  // ISA-L takes the length as an int.
  std::uint32_t state = ~so_far;
  while (!bytes.empty()) {
    const std::size_t length = std::min(bytes.size(), kMostPerCall);
    auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
    state = crc32_iscsi(data, static_cast<int>(length), state);
    bytes = bytes.subspan(length);
  }
  return ~state;
}

}  // namespace trainerd
