#pragma once

#include <span>

#include "base/index.h"

namespace trainerd {

// Memory that is live from one task of a plan to another, both included.
struct Buffer {
  Index bytes = 0;
  Index first_use = 0;
  Index last_use = 0;
  Index offset = 0;
};

// Gives the buffers aligned offsets, so that no two that are live at once overlap. Returns the size
// of the arena.
Index pack(std::span<Buffer> buffers);

}  // namespace trainerd
