// Divides a host's cores and memory among the ranks that run on it. This code makes no system
// calls.
#pragma once

#include <array>
#include <bitset>
#include <span>
#include <string>

#include "base/index.h"

namespace trainerd::launch {

using CoreSet = std::bitset<1024>;

// The resources of one rank. It holds no pointers, so that the ranks can all-gather it as bytes.
struct RankResources {
  std::array<char, 65> host{};
  Index pid = 0;
  CoreSet cores;
  CoreSet launcher_cores;  // The cores of mpirun itself. Empty without mpirun.
  bool has_chosen_binding = false;

  // A cgroup limit. The ranks on one host that have the same `group` share it.
  struct Quota {
    double amount = -1;  // Negative if there is no limit.
    std::size_t group = 0;
  };
  Quota core_quota;
  Quota memory_quota;
  Index host_free_bytes = 0;
};

struct CoreShare {
  CoreSet cores;         // Includes cores that mpirun's default binding left idle.
  double amount = 0;     // How many cores' worth of time the rank gets.
  Index idle_cores = 0;  // The cores that the user's own binding leaves unused.

  int threads() const { return std::max(static_cast<int>(amount + 1e-6), 1); }
};
CoreShare core_share(std::span<const RankResources> ranks, int rank);

// An amount of memory that several ranks share.
struct MemoryBudget {
  Index bytes = 0;
  Index ranks = 1;
  std::string where;  // Such as "free on n1".

  bool holds(Index bytes_per_rank, Index extra = 0) const {
    return bytes_per_rank <= (bytes - extra) / ranks;
  }
};
// Returns the budget that leaves the least memory to each of its ranks. `ranks` is not empty.
MemoryBudget tightest_memory(std::span<const RankResources> ranks);

}  // namespace trainerd::launch
