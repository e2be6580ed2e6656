#include "base/direct_write.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/memory.h"

namespace trainerd {
namespace {

constexpr std::size_t kBlockBytes = 8 << 20;

bool set_direct(const File& file, bool is_direct) {
  const int flags = fcntl(file.descriptor(), F_GETFL) & ~O_DIRECT;
  return fcntl(file.descriptor(), F_SETFL, flags | (is_direct ? O_DIRECT : 0)) == 0;
}

}  // namespace

void write_past_cache(File& file, std::span<const std::span<const std::byte>> pieces) {
  std::size_t total = 0;
  for (const auto piece : pieces) total += piece.size();
  if (total < 4 * kBlockBytes || !set_direct(file, true)) {
    for (const auto piece : pieces) file.write(piece);
    return;
  }
  const Pages pages(kBlockBytes);
  const std::span<std::byte> block = pages.as<std::byte>();
  std::size_t filled = 0;
  // Whatever goes wrong is tried again the ordinary way, which also reports it.
  const auto write_plainly = [&](std::span<const std::byte> rest) {
    set_direct(file, false);
    file.write(rest);
  };
  for (std::span<const std::byte> piece : pieces) {
    while (!piece.empty()) {
      const std::size_t count = std::min(piece.size(), kBlockBytes - filled);
      std::copy_n(piece.data(), count, &block[filled]);
      piece = piece.subspan(count);
      filled = (filled + count) % kBlockBytes;
      if (filled > 0) continue;
      const auto written = static_cast<std::size_t>(
          std::max<ssize_t>(write(file.descriptor(), block.data(), kBlockBytes), 0));
      if (written < kBlockBytes) write_plainly(block.subspan(written));
    }
  }
  write_plainly(block.first(filled));
}

}  // namespace trainerd
