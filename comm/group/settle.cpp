#include "comm/group/settle.h"

#include <algorithm>
#include <map>

namespace trainerd {

Settlement settle(std::span<const Standing> standings) {
  const Index step = std::ranges::max(standings, {}, &Standing::step).step;
  if (step < 0) return {};
  std::map<std::uint64_t, int> holders;
  int most = 0;
  for (const Standing& one : standings) {
    if (one.step == step) most = std::max(most, ++holders[one.checksum]);
  }
  Settlement settlement{.needs_copy = most < std::ssize(standings), .corrupt = {}};
  for (int rank = 0; rank < std::ssize(standings) && settlement.source < 0; ++rank) {
    const Standing& one = standings[rank];
    if (one.step == step && holders[one.checksum] == most) settlement.source = rank;
  }
  for (int rank = 0; rank < std::ssize(standings); ++rank) {
    const Standing& one = standings[rank];
    if (one.step != step || one.checksum == standings[settlement.source].checksum) continue;
    settlement.corrupt.push_back(rank);
    settlement.is_tie = settlement.is_tie || holders[one.checksum] == most;
  }
  return settlement;
}

}  // namespace trainerd
