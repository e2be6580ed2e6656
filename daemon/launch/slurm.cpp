#include "daemon/launch/slurm.h"

#include <netdb.h>
#include <unistd.h>

#include "base/child.h"
#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/launch/processes.h"

namespace trainerd::launch {

std::string first_in_slurm_list(std::string_view list) {
  std::string name;
  while (!list.empty() && list[0] != ',') {
    const bool is_group = list[0] == '[';
    name += is_group ? list.substr(1, list.find_first_of("-,]") - 1) : list.substr(0, 1);
    list.remove_prefix(is_group ? std::min(list.find(']'), list.size() - 1) + 1 : 1);
  }
  return name;
}

std::string address_of_slurm_node(const std::string& name) {
  addrinfo* found = nullptr;
  if (getaddrinfo(name.c_str(), nullptr, nullptr, &found) == 0) {
    freeaddrinfo(found);
    return name;
  }
  const std::string answer =
      output_of({"sinfo", "--all", "--noheader", "--nodes=" + name, "--format=%o"}, 30)
          .value_or("");
  const std::string address(trim(split(answer, '\n')[0]));
  return address.empty() ? name : address;
}

// A second srun inherits the variable from the shell, so it is not proof by itself. The task of
// --pty leads a session, and an interactive shell gives each command a process group of its own.
bool is_typed_into_srun_shell() {
  if (!environment("SLURM_PTY_PORT")) return false;
  for (pid_t task = getpid(); task > 0; task = parent_of(task)) {
    const std::string parent = read_text_if_readable(proc(parent_of(task), "comm")).value_or("");
    if (trim(parent) == "slurmstepd") return getsid(task) == task && getpgrp() != task;
  }
  return true;
}

void warn_of_gpu_binding() {
  const std::string binding = environment("SLURM_GPU_BIND").value_or("");
  if (!environment("SLURM_GPUS_PER_TASK") || binding.ends_with("none")) return;
  log_warning(
      "--gpus-per-task hides the other tasks' GPUs, so NCCL may fail or be slow. Give srun "
      "--gpu-bind=none");
}

}  // namespace trainerd::launch
