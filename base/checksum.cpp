#include "base/checksum.h"

#include <fmt/core.h>
#include <isa-l/crc.h>
#include <isa-l/crc64.h>

#include <algorithm>
#include <bit>
#include <vector>

namespace trainerd {

std::uint32_t crc32c(std::span<const std::byte> bytes, std::uint32_t previous) {
  constexpr std::size_t kMaxBytesPerCall = 1 << 30;  // ISA-L takes the length as an int.
  std::uint32_t state = ~previous;
  while (!bytes.empty()) {
    const std::size_t length = std::min(bytes.size(), kMaxBytesPerCall);
    auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
    state = crc32_iscsi(data, static_cast<int>(length), state);
    bytes = bytes.subspan(length);
  }
  return ~state;
}

std::uint32_t masked_crc32c(std::span<const std::byte> bytes) {
  return std::rotr(crc32c(bytes), 15) + 0xA282EAD8;
}

std::uint32_t crc32c_of_file(const Path& path) {
  std::uint32_t sum = 0;
  std::vector<std::byte> block(1 << 16);
  File file = File::for_reading(path);
  while (const Index count = file.read(block)) sum = crc32c(std::span(block).first(count), sum);
  return sum;
}

std::uint64_t crc64(std::span<const std::byte> bytes) {
  return crc64_ecma_refl(0, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

std::string short_digest(std::string_view text) {
  return fmt::format("{:016x}", crc64(bytes_of(text)));
}

}  // namespace trainerd
