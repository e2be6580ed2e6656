#include "base/host.h"

#include <hwloc.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <memory>

#include "base/error.h"
#include "base/file.h"

namespace trainerd {
namespace {

std::string user_folder(const char* variable, const char* below_home) {
  const std::string given = environment(variable).value_or("");
  if (!given.empty()) return given + "/trainerd";
  const std::string home = environment("HOME").value_or("");
  return home.empty() ? "" : fmt::format("{}/{}/trainerd", home, below_home);
}

}  // namespace

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) return std::nullopt;
  return value;
}

std::string cache_folder() {
  const std::string own = environment("TRAINERD_CACHE").value_or("");
  return own.empty() ? user_folder("XDG_CACHE_HOME", ".cache") : own;
}
std::string config_folder() { return user_folder("XDG_CONFIG_HOME", ".config"); }
std::string state_folder() { return user_folder("XDG_STATE_HOME", ".local/state"); }

std::string own_program() {
  std::error_code ignored;
  const std::string path = std::filesystem::read_symlink("/proc/self/exe", ignored);
  // Linux appends this to the path once an upgrade has replaced the file.
  constexpr std::string_view kReplaced = " (deleted)";
  return path.substr(0, path.size() - (path.ends_with(kReplaced) ? kReplaced.size() : 0));
}

double unix_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

CpuTopology::CpuTopology() {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) throw Failure("hwloc cannot start");
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology,
                                                                          hwloc_topology_destroy);
  // Listing the disallowed cores too makes ranks in different cpusets agree on the numbering.
  hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  if (hwloc_topology_load(topology) != 0) {
    throw Failure("hwloc cannot read this host's processors: {}", system_error_text());
  }
  const int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
  for (unsigned i = 0; i < hwloc_get_nbobjs_by_depth(topology, depth); ++i) {
    const hwloc_const_cpuset_t set = hwloc_get_obj_by_depth(topology, depth, i)->cpuset;
    auto& threads = hardware_threads_.emplace_back();
    for (int cpu = hwloc_bitmap_first(set); cpu >= 0; cpu = hwloc_bitmap_next(set, cpu)) {
      threads.push_back(cpu);
    }
  }
}

std::vector<int> CpuTopology::allowed_to(pid_t process) const {
  cpu_set_t mask;
  const bool known = sched_getaffinity(process, sizeof mask, &mask) == 0;
  std::vector<int> cores;
  for (int core = 0; core < std::ssize(hardware_threads_); ++core) {
    const auto is_allowed = [&](int thread) { return CPU_ISSET(thread, &mask); };
    if (!known || std::ranges::any_of(hardware_threads_[core], is_allowed)) cores.push_back(core);
  }
  return cores;
}

void CpuTopology::bind_to(const std::vector<int>& cores) const {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (const int core : cores) {
    for (const int thread : hardware_threads_.at(core)) CPU_SET(thread, &mask);
  }
  sched_setaffinity(0, sizeof mask, &mask);  // If this fails, the old mask still works.
}

}  // namespace trainerd
