#include "models/plan/arena.h"

#include <algorithm>
#include <vector>

namespace trainerd::inline models {
namespace {

using Priority = Index (*)(const Buffer& buffer);

Index by_size(const Buffer& buffer) { return buffer.bytes; }
Index by_lifetime(const Buffer& buffer) { return buffer.last_use - buffer.first_use; }

// Each buffer in turn takes the lowest offset that is free for its whole life.
Index pack_in_order(std::span<Buffer> buffers, Priority priority) {
  std::vector<Buffer*> waiting;
  for (Buffer& buffer : buffers) {
    if (buffer.bytes > 0) waiting.push_back(&buffer);
  }
  std::ranges::stable_sort(waiting, std::greater(),
                           [&](const Buffer* b) { return std::pair(priority(*b), b->bytes); });

  const auto end_of = [](const Buffer* b) {
    return b->offset + round_up(b->bytes, kAlignmentBytes);
  };
  Index arena_bytes = 0;
  std::vector<const Buffer*> placed;  // They are sorted by offset.
  for (Buffer* buffer : waiting) {
    buffer->offset = 0;
    for (const Buffer* other : placed) {
      if (other->last_use < buffer->first_use || buffer->last_use < other->first_use) continue;
      if (end_of(buffer) <= other->offset) break;
      buffer->offset = std::max(buffer->offset, end_of(other));
    }
    placed.insert(std::ranges::upper_bound(placed, buffer->offset, {}, &Buffer::offset), buffer);
    arena_bytes = std::max(arena_bytes, end_of(buffer));
  }
  return arena_bytes;
}

}  // namespace

// Ordering by lifetime stacks up what training keeps for its backward pass, with no gaps. Ordering
// by size suits inference, where every buffer is short-lived.
Index pack(std::span<Buffer> buffers) {
  const Index stacked = pack_in_order(buffers, by_lifetime);
  const Index fitted = pack_in_order(buffers, by_size);
  return fitted <= stacked ? fitted : pack_in_order(buffers, by_lifetime);
}

}  // namespace trainerd::inline models
