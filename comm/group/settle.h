#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/index.h"

namespace trainerd {

// What a worker has, when workers compare their states.
struct Standing {
  Index step = -1;  // None, for a newcomer or one that was left out since.
  std::uint64_t checksum = 0;
};

// How they all come to have the same. A step that any of them committed stands.
struct Settlement {
  int source = -1;           // The rank whose state all take. None if none has one.
  bool needs_copy = false;   // Some have another.
  std::vector<int> corrupt;  // At the source's step, with other bytes.
  bool is_tie = false;       // No state at that step is more common than all others.
};

Settlement settle(std::span<const Standing> standings);

}  // namespace trainerd
