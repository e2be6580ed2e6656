#include "comm/membership/state_sync.h"

#include <algorithm>
#include <map>

namespace trainerd::inline comm {

StateSyncPlan plan_state_sync(std::span<const ReplicaVersion> versions) {
  const Index step = std::ranges::max(versions, {}, &ReplicaVersion::step).step;
  if (step < 0) return {};
  std::map<std::uint64_t, int> holders;
  int most = 0;
  for (const ReplicaVersion& one : versions) {
    if (one.step == step) most = std::max(most, ++holders[one.checksum]);
  }
  const auto source = std::ranges::find_if(versions, [&](const ReplicaVersion& one) {
    return one.step == step && holders[one.checksum] == most;
  });
  StateSyncPlan plan{static_cast<int>(source - versions.begin()), most < std::ssize(versions), {}};
  for (int rank = 0; rank < std::ssize(versions); ++rank) {
    const ReplicaVersion& one = versions[rank];
    if (one.step != step || one.checksum == source->checksum) continue;
    plan.corrupt.push_back(rank);
    plan.is_tie = plan.is_tie || holders[one.checksum] == most;
  }
  return plan;
}

}  // namespace trainerd::inline comm
