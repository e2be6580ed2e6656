#include "models/arena.h"

#include <algorithm>
#include <vector>

namespace trainerd {

// Largest first, each at the lowest offset that is free for its whole life.
Index pack(std::span<Buffer> buffers) {
  std::vector<Buffer*> waiting;
  for (Buffer& buffer : buffers) {
    if (buffer.bytes > 0) waiting.push_back(&buffer);
  }
  std::stable_sort(waiting.begin(), waiting.end(),
                   [](const Buffer* a, const Buffer* b) { return a->bytes > b->bytes; });

  const auto end_of = [](const Buffer* b) {
    return b->offset + round_up(b->bytes, kAlignmentBytes);
  };
  Index arena_bytes = 0;
  std::vector<const Buffer*> placed;  // By offset.
  for (Buffer* buffer : waiting) {
    buffer->offset = 0;
    for (const Buffer* other : placed) {
      if (other->last_use < buffer->first_use || buffer->last_use < other->first_use) continue;
      if (end_of(buffer) <= other->offset) break;
      buffer->offset = std::max(buffer->offset, end_of(other));
    }
    const auto lower = [](const Buffer* a, const Buffer* b) { return a->offset < b->offset; };
    placed.insert(std::upper_bound(placed.begin(), placed.end(), buffer, lower), buffer);
    arena_bytes = std::max(arena_bytes, end_of(buffer));
  }
  return arena_bytes;
}

}  // namespace trainerd
