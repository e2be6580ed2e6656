// On the wire a frame is a FramePrefix, a Protobuf header and a payload. The prefix holds two
// 32-bit little-endian lengths. The top bit of the second is set if the payload is not encrypted.
#pragma once

#include <array>
#include <cstring>

#include "base/error.h"
#include "base/index.h"

namespace trainerd::inline comm {

struct FramePrefix {
  using Words = std::array<std::uint32_t, 2>;
  static constexpr std::uint32_t kPlaintextBit = 1U << 31;
  static constexpr Index kBytes = sizeof(Words);
  static constexpr Index kMaxHeaderBytes = 1 << 20;
  static constexpr Index kMaxPayloadBytes = 16 << 20;

  Index header_bytes = 0;
  Index payload_bytes = 0;
  bool is_plaintext = false;

  // Throws Failure if a length is over its limit.
  static FramePrefix parse(std::string_view bytes) {
    if (std::ssize(bytes) < kBytes) throw Failure("the peer sent a truncated frame");
    Words words{};
    std::memcpy(words.data(), bytes.data(), kBytes);
    const FramePrefix prefix{words[0], words[1] & ~kPlaintextBit, (words[1] & kPlaintextBit) != 0};
    if (prefix.header_bytes > kMaxHeaderBytes || prefix.payload_bytes > kMaxPayloadBytes) {
      throw Failure("the peer sent a frame of {} bytes, which is past the limit",
                    prefix.header_bytes + prefix.payload_bytes);
    }
    return prefix;
  }
  std::string bytes() const {
    const Words words{
        static_cast<std::uint32_t>(header_bytes),
        static_cast<std::uint32_t>(payload_bytes) | (is_plaintext ? kPlaintextBit : 0)};
    return {reinterpret_cast<const char*>(words.data()), kBytes};
  }
};

}  // namespace trainerd::inline comm
