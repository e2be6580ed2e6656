#include "daemon/launch/machine.h"

#include <unistd.h>

#include "base/host.h"
#include "base/log.h"
#include "base/resource_limits.h"
#include "base/text.h"
#include "comm/agree.h"

namespace trainerd {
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
Allotment::Quota as_quota(const std::optional<GroupLimit<Amount>>& limit) {
  if (!limit) return {};
  return {static_cast<double>(limit->amount), std::hash<std::string>()(limit->group)};
}

Allotment own_allotment(const Launcher& launcher, const Cores& cores) {
  const Limits limits = read_limits();
  Allotment own;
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

int threads_in_environment() {
  const std::string outermost = split(environment("OMP_NUM_THREADS").value_or(""), ',').front();
  return std::clamp(parse_number<int>(trim(outermost)).value_or(0), 0, 1024);
}

}  // namespace

Machine Machine::survey(const Launcher& launcher, Exchange& exchange, int threads_wanted) {
  const Cores cores;
  Machine machine{gather(exchange, own_allotment(launcher, cores))};
  const Allotment& own = machine.ranks[exchange.rank()];
  // With some workers missing, the launcher's word must do for who else is on this host.
  const bool has_all = !launcher.seat || (launcher.seat->workers == exchange.size() &&
                                          launcher.seat->index < exchange.size());
  const std::vector<Allotment> all =
      has_all ? machine.ranks : std::vector(launcher.seat->local_workers, own);
  const int place = has_all ? exchange.rank() : launcher.seat->local_index;
  machine.local_rank =
      static_cast<int>(std::ranges::count(std::span(all).first(place), own.host, &Allotment::host));
  const CoreShare share = core_share(all, place);
  if (share.cores != own.cores) cores.bind_to(as_list(share.cores));
  if (share.idle_cores > 0) {
    log_warning(
        fmt::format("the ranks' binding leaves {} idle on {}. `mpirun --bind-to none` "
                    "frees them all",
                    count_of(share.idle_cores, "core"), host_name()));
  }
  if (threads_wanted == 0) threads_wanted = threads_in_environment();
  machine.threads = threads_wanted > 0 ? threads_wanted : share.threads();
  const std::vector<double> amounts =
      gather(exchange, std::min<double>(share.amount, machine.threads));
  machine.fewest_cores = *std::min_element(amounts.begin(), amounts.end());
  return machine;
}

Index free_memory_bytes() {
  const Limits limits = read_limits();
  if (!limits.group_free_bytes) return limits.machine_free_bytes;
  return std::min(limits.machine_free_bytes, limits.group_free_bytes->amount);
}

}  // namespace trainerd
