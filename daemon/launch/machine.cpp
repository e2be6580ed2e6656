#include "daemon/launch/machine.h"

#include <unistd.h>

#include "base/host.h"
#include "base/log.h"
#include "base/resource_limits.h"
#include "base/text.h"
#include "comm/collectives.h"

namespace trainerd::launch {
namespace {

CoreSet as_set(const std::vector<int>& cores) {
  CoreSet set;
  for (const int core : cores) {
    if (core < std::ssize(set)) set.set(core);
  }
  return set;
}

std::vector<int> as_list(const CoreSet& set) {
  std::vector<int> cores;
  for (int core = 0; core < std::ssize(set); ++core) {
    if (set[core]) cores.push_back(core);
  }
  return cores;
}

template <class Amount>
RankResources::Quota as_quota(const std::optional<CgroupLimit<Amount>>& limit) {
  if (!limit) return {};
  return {static_cast<double>(limit->amount), std::hash<std::string>()(limit->group)};
}

RankResources own_resources(const Launcher& launcher, const CpuTopology& cores) {
  const ResourceLimits limits = read_limits();
  RankResources own;
  host_name().copy(own.host.data(), own.host.size() - 1);
  own.pid = getpid();
  own.cores = as_set(cores.allowed_to(0));
  if (launcher.process != 0) own.launcher_cores = as_set(cores.allowed_to(launcher.process));
  own.has_chosen_binding = launcher.has_chosen_binding();
  own.core_quota = as_quota(limits.group_cores);
  own.memory_quota = as_quota(limits.group_free_bytes);
  own.host_free_bytes = limits.machine_free_bytes;
  return own;
}

}  // namespace

Machine Machine::survey(const Launcher& launcher, Exchange& exchange, int threads_wanted) {
  const CpuTopology cores;
  Machine machine{all_gather(exchange, own_resources(launcher, cores))};
  const RankResources& own = machine.ranks[exchange.rank()];
  // While some workers are absent, only the launcher knows how many will share this host.
  const std::optional<TaskIdentity>& task = launcher.identity;
  const bool has_all_workers =
      !task || (task->workers == exchange.size() && task->index < exchange.size());
  const std::vector<RankResources> all =
      has_all_workers ? machine.ranks : std::vector(task->local_workers, own);
  const int index = has_all_workers ? exchange.rank() : task->local_index;
  machine.local_rank = static_cast<int>(
      std::ranges::count(std::span(all).first(index), own.host, &RankResources::host));
  const CoreShare share = core_share(all, index);
  if (share.cores != own.cores) cores.bind_to(as_list(share.cores));
  if (share.idle_cores > 0) {
    log_warning(fmt::format("the ranks' binding leaves {} idle on {}. Try `mpirun --bind-to none`",
                            count_of(share.idle_cores, "core"), host_name()));
  }
  const std::string omp_threads = split(environment("OMP_NUM_THREADS").value_or(""), ',').front();
  if (threads_wanted == 0)
    threads_wanted = std::min(parse_number<int>(trim(omp_threads)).value_or(0), 1024);
  machine.threads = threads_wanted > 0 ? threads_wanted : share.threads();
  with_shared_errors(exchange, [&] {
    try {
      start_compute_threads(machine.threads);
    } catch (const std::system_error& error) {
      throw Failure("{}", explain_with_limits(error));
    }
  });
  const double own_cores = std::min<double>(share.amount, machine.threads);
  machine.fewest_cores = std::ranges::min(all_gather(exchange, own_cores));
  return machine;
}

Index free_memory_bytes() {
  const ResourceLimits limits = read_limits();
  if (!limits.group_free_bytes) return limits.machine_free_bytes;
  return std::min(limits.machine_free_bytes, limits.group_free_bytes->amount);
}

}  // namespace trainerd::launch
