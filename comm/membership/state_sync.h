// At the start of a generation the workers compare their training states. This header decides which
// state they all continue from. The highest step that any worker has committed wins.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/index.h"

namespace trainerd::inline comm {

struct ReplicaVersion {
  Index step = -1;  // A worker that is new, or was evicted and came back, has no state and says -1.
  std::uint64_t checksum = 0;
};

struct StateSyncPlan {
  int source = -1;           // All take this rank's state. It is -1 if no worker has a state.
  bool needs_copy = false;   // Some worker's state differs from the source's.
  std::vector<int> corrupt;  // These ranks are at the source's step but have other bytes.
  bool is_tie = false;       // Another state at that step is as common as the source's.
};

StateSyncPlan plan_state_sync(std::span<const ReplicaVersion> versions);

}  // namespace trainerd::inline comm
