// The arena is one block of memory for all activations, gradients and workspaces of a plan.
#pragma once

#include <span>

#include "base/index.h"

namespace trainerd::inline models {

// A buffer is live from one task of a plan to another, both included.
struct Buffer {
  Index bytes = 0;
  Index first_use = 0;
  Index last_use = 0;
  Index offset = 0;
};

// This gives the buffers aligned offsets at which no two live ones overlap, and returns the total.
Index pack(std::span<Buffer> buffers);

}  // namespace trainerd::inline models
