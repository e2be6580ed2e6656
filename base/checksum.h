// Checksums guard checkpoints and data records against corruption, and give cache files their
// names.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/file.h"

namespace trainerd {

// Pass an earlier result as `previous` to continue that checksum.
std::uint32_t crc32c(std::span<const std::byte> bytes, std::uint32_t previous = 0);
// Returns the checksum in the form that TFRecord files store.
std::uint32_t masked_crc32c(std::span<const std::byte> bytes);
std::uint32_t crc32c_of_file(const Path& path);
std::uint64_t crc64(std::span<const std::byte> bytes);
// Returns 16 hexadecimal digits that can stand for `text` in a file name. It is not cryptographic.
std::string short_digest(std::string_view text);

template <class Container>
std::span<const std::byte> bytes_of(const Container& values) {
  return std::as_bytes(std::span(values));
}

}  // namespace trainerd
