#include "daemon/launch/shares.h"

#include <fmt/core.h>

#include <vector>

namespace trainerd {
namespace {

std::vector<Allotment> on_host_of(std::span<const Allotment> ranks, const Allotment& own) {
  std::vector<Allotment> local;
  std::copy_if(ranks.begin(), ranks.end(), std::back_inserter(local),
               [&](const Allotment& other) { return other.host == own.host; });
  return local;
}

Index sharers(std::span<const Allotment> local, const Allotment& own,
              Allotment::Quota Allotment::*quota) {
  return std::count_if(local.begin(), local.end(), [&](const Allotment& other) {
    return (other.*quota).group == (own.*quota).group;
  });
}

// Deals out runs of neighbouring cores, as evenly as they go.
void deal(const CoreSet& cores, std::span<Allotment> local) {
  for (Allotment& rank : local) rank.cores.reset();
  for (std::size_t core = 0, dealt = 0; core < cores.size(); ++core) {
    if (cores[core]) local[dealt++ * local.size() / cores.count()].cores.set(core);
  }
}

}  // namespace

CoreShare core_share(std::span<const Allotment> ranks, int rank) {
  const Allotment& own = ranks[rank];
  std::vector<Allotment> local = on_host_of(ranks, own);
  const std::size_t place = on_host_of(ranks.first(rank), own).size();

  CoreShare share;
  CoreSet used;
  for (const Allotment& other : local) used |= other.cores;
  const Index idle = static_cast<Index>(own.launcher_cores.count() - used.count());
  if (idle > 0) {
    const bool is_chosen = std::any_of(ranks.begin(), ranks.end(), [](const Allotment& other) {
      return other.has_chosen_binding;
    });
    if (is_chosen) {
      share.idle_cores = idle;
    } else if (own.launcher_cores.count() >= local.size()) {
      deal(own.launcher_cores, local);
    } else {
      for (Allotment& other : local) other.cores = own.launcher_cores;
    }
  }

  share.cores = local[place].cores;
  for (std::size_t core = 0; core < share.cores.size(); ++core) {
    if (!share.cores[core]) continue;
    const auto users = std::count_if(local.begin(), local.end(),
                                     [&](const Allotment& other) { return other.cores[core]; });
    share.amount += 1 / static_cast<double>(users);
  }
  if (own.core_quota.amount > 0) {
    const auto users = static_cast<double>(sharers(local, own, &Allotment::core_quota));
    share.amount = std::min(share.amount, own.core_quota.amount / users);
  }
  return share;
}

MemoryRoom tightest_memory(std::span<const Allotment> ranks) {
  MemoryRoom tightest;
  const auto consider = [&](MemoryRoom room) {
    if (tightest.where.empty() || room.bytes / room.ranks < tightest.bytes / tightest.ranks) {
      tightest = std::move(room);
    }
  };
  for (const Allotment& own : ranks) {
    const std::vector<Allotment> local = on_host_of(ranks, own);
    consider({own.host_free_bytes, std::ssize(local), fmt::format("free on {}", own.host.data())});
    if (own.memory_quota.amount < 0) continue;
    consider({static_cast<Index>(own.memory_quota.amount),
              sharers(local, own, &Allotment::memory_quota),
              fmt::format("left under the cgroup's limit on {}", own.host.data())});
  }
  return tightest;
}

}  // namespace trainerd
