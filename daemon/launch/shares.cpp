#include "daemon/launch/shares.h"

#include <fmt/core.h>

#include <vector>

namespace trainerd::launch {
namespace {

std::vector<RankResources> on_host_of(std::span<const RankResources> ranks,
                                      const RankResources& own) {
  std::vector<RankResources> local;
  std::ranges::copy_if(ranks, std::back_inserter(local),
                       [&](const RankResources& other) { return other.host == own.host; });
  return local;
}

Index count_sharing(std::span<const RankResources> local, const RankResources& own,
                    RankResources::Quota RankResources::*quota) {
  return std::ranges::count_if(local, [&](const RankResources& other) {
    return (other.*quota).group == (own.*quota).group;
  });
}

// Gives each rank a run of neighbouring cores, as evenly as possible.
void divide_cores(const CoreSet& cores, std::span<RankResources> local) {
  for (RankResources& rank : local) rank.cores.reset();
  for (std::size_t core = 0, assigned = 0; core < cores.size(); ++core) {
    if (cores[core]) local[assigned++ * local.size() / cores.count()].cores.set(core);
  }
}

}  // namespace

CoreShare core_share(std::span<const RankResources> ranks, int rank) {
  const RankResources& own = ranks[rank];
  std::vector<RankResources> local = on_host_of(ranks, own);
  const std::size_t local_rank = on_host_of(ranks.first(rank), own).size();

  CoreShare share;
  CoreSet used;
  for (const RankResources& other : local) used |= other.cores;
  const Index idle = static_cast<Index>(own.launcher_cores.count() - used.count());
  if (idle > 0) {
    if (std::ranges::any_of(ranks, &RankResources::has_chosen_binding)) {
      share.idle_cores = idle;
    } else if (own.launcher_cores.count() >= local.size()) {
      divide_cores(own.launcher_cores, local);
    } else {
      for (RankResources& other : local) other.cores = own.launcher_cores;
    }
  }

  share.cores = local[local_rank].cores;
  for (std::size_t core = 0; core < share.cores.size(); ++core) {
    if (!share.cores[core]) continue;
    const auto users =
        std::ranges::count_if(local, [&](auto& other) { return other.cores.test(core); });
    share.amount += 1 / static_cast<double>(users);
  }
  if (own.core_quota.amount > 0) {
    const auto users = static_cast<double>(count_sharing(local, own, &RankResources::core_quota));
    share.amount = std::min(share.amount, own.core_quota.amount / users);
  }
  return share;
}

MemoryBudget tightest_memory(std::span<const RankResources> ranks) {
  std::vector<MemoryBudget> budgets;
  for (const RankResources& own : ranks) {
    const std::vector<RankResources> local = on_host_of(ranks, own);
    budgets.push_back(
        {own.host_free_bytes, std::ssize(local), fmt::format("free on {}", own.host.data())});
    if (own.memory_quota.amount < 0) continue;
    budgets.push_back({static_cast<Index>(own.memory_quota.amount),
                       count_sharing(local, own, &RankResources::memory_quota),
                       fmt::format("left under the cgroup's limit on {}", own.host.data())});
  }
  return std::ranges::min(budgets, {}, [](auto& b) { return b.bytes / b.ranks; });
}

}  // namespace trainerd::launch
