#pragma once

#include <array>
#include <bitset>
#include <span>
#include <string>

#include "base/index.h"

namespace trainerd {

using CoreSet = std::bitset<1024>;

// What one rank may use. Plain bytes, so that ranks can gather each other's.
struct Allotment {
  std::array<char, 65> host{};
  Index pid = 0;
  CoreSet cores;
  CoreSet launcher_cores;  // What mpirun had before it bound its ranks. Empty without one.
  bool has_chosen_binding = false;

  // The limit of a control group, which ranks on one host with the same `group` share.
  struct Quota {
    double amount = -1;  // Negative where there is none.
    std::size_t group = 0;
  };
  Quota core_quota;
  Quota memory_quota;
  Index host_free_bytes = 0;
};

// How one rank shares its host's cores with the others there.
struct CoreShare {
  CoreSet cores;         // Where to run. More than it was given if mpirun's default left some idle.
  double amount = 0;     // How many cores' worth of time it gets.
  Index idle_cores = 0;  // Those that a binding of the user's keeps all ranks from.

  int threads() const { return std::max(static_cast<int>(amount + 1e-6), 1); }
};
CoreShare core_share(std::span<const Allotment> ranks, int rank);

// The memory that leaves the least to each of the ranks that share it.
struct MemoryRoom {
  Index bytes = 0;
  Index ranks = 1;
  std::string where;  // Such as "free on n1".

  bool holds(Index bytes_per_rank, Index extra = 0) const {
    return bytes_per_rank <= (bytes - extra) / ranks;
  }
};
MemoryRoom tightest_memory(std::span<const Allotment> ranks);

}  // namespace trainerd
