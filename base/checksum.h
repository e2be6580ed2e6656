#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/file.h"

namespace trainerd {

// CRC-32C. Pass an earlier result as `so_far` to continue it.
std::uint32_t crc32c(std::span<const std::byte> bytes, std::uint32_t so_far = 0);
// As TFRecord files store it.
std::uint32_t masked_crc32c(std::span<const std::byte> bytes);
std::uint32_t crc32c_of_file(const Path& path);
// A CRC-64 in hexadecimal, to name a file after a text.
std::string short_digest(std::string_view text);

template <class Container>
std::span<const std::byte> bytes_of(const Container& values) {
  return std::as_bytes(std::span(values));
}

}  // namespace trainerd
