// This header describes a job to a cluster's own scheduler. All its functions throw BadInput.
#pragma once

#include "daemon/config/cluster_config.h"
#include "daemon/train/step/workload.h"

namespace trainerd::cluster {

// This is an estimate of what a job's processes need. It plans the model at its default input size,
// because the data and the GPUs may be elsewhere.
struct RoleNeeds {
  config::RunConfig config;  // The estimate is for these settings and this model.
  Model model;
  Index worker_cores;
  Index worker_mib;
  Index ps_mib;
  Index min_worker_bytes;  // This has no margin, and leaves out the data.
  Index checkpoint_bytes;

  static RoleNeeds of(const config::Settings& given, Index workers, Index ps_count,
                      const train::DeviceProfile& device);
  void warn_of_idle_workers(Index workers) const;
};

std::string slurm_script(const config::SlurmConfig& config);
std::string kubernetes_manifests(const config::KubernetesConfig& config);

}  // namespace trainerd::cluster
