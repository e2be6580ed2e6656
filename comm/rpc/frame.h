#pragma once

#include <string>
#include <string_view>

#include "base/index.h"

namespace trainerd {

// On the wire a frame is this prefix, a Protobuf header and a payload. The prefix is two 32-bit
// little-endian lengths, and the top bit of the second says that the payload is not encrypted.
struct FramePrefix {
  static constexpr Index kBytes = 8;
  static constexpr Index kMostHeaderBytes = 1 << 20;
  static constexpr Index kMostPayloadBytes = 16 << 20;

  Index header_bytes = 0;
  Index payload_bytes = 0;
  bool is_plain = false;

  // Throws Failure past the limits.
  static FramePrefix parse(std::string_view bytes);
  std::string bytes() const;
};

}  // namespace trainerd
