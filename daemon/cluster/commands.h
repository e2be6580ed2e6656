#pragma once

#include <vector>

#include "base/error.h"
#include "daemon/job/command_line.h"
#include "daemon/job/settings.h"

namespace trainerd {

// serve, submit, status, logs, stop, resize, slurm and k8s. Nothing for another name.
std::optional<ExitStatus> run_cluster_command(const std::string& name,
                                              const std::vector<std::string>& words);

std::vector<Usage> cluster_usages();

inline bool names_hosts(const Settings& given) {
  return given.has("hosts") || given.has("hostfile");
}
// Submits the job and shows it until it ends. A stop signal goes on to it.
ExitStatus run_on_hosts(const Settings& given);

// Both throw BadInput.
std::string slurm_script(const Settings& given);
std::string kubernetes_manifests(const Settings& given);

}  // namespace trainerd
