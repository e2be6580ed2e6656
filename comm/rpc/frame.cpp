#include "comm/rpc/frame.h"

#include <array>
#include <cstring>

#include "base/error.h"

namespace trainerd {
namespace {

constexpr std::uint32_t kPlainBit = 1U << 31;
using Words = std::array<std::uint32_t, 2>;

}  // namespace

FramePrefix FramePrefix::parse(std::string_view bytes) {
  if (std::ssize(bytes) < kBytes) throw Failure("it sent a frame that is cut short");
  Words words{};
  std::memcpy(words.data(), bytes.data(), kBytes);
  const FramePrefix prefix{words[0], words[1] & ~kPlainBit, (words[1] & kPlainBit) != 0};
  if (prefix.header_bytes > kMostHeaderBytes || prefix.payload_bytes > kMostPayloadBytes) {
    throw Failure("it sent a frame of {} bytes, which is past the limit",
                  prefix.header_bytes + prefix.payload_bytes);
  }
  return prefix;
}

std::string FramePrefix::bytes() const {
  const Words words{static_cast<std::uint32_t>(header_bytes),
                    static_cast<std::uint32_t>(payload_bytes) | (is_plain ? kPlainBit : 0)};
  return {reinterpret_cast<const char*>(words.data()), kBytes};
}

}  // namespace trainerd
