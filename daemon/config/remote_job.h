// These types describe a training job that will run elsewhere: under node daemons, SLURM or
// Kubernetes. The job's flags travel as text, and are resolved where it runs.
#pragma once

#include "daemon/config/run_config.h"

namespace trainerd::config {

using NamedValues = std::map<std::string, std::string, std::less<>>;

// These are the few flags that trainerd must understand to place a job on hosts and to list it.
struct JobFlags {
  std::string model;
  // These are the flags that name the data's files and folders, each with its path.
  std::vector<std::pair<std::string, Path>> data_paths;
  bool names_data = false;
  std::string train_dir;
  std::string init_weights;
  DeviceChoice device = DeviceChoice::automatic;
  bool names_device = false;
  std::optional<Index> gpus;  // This and the number of workers are for each host.
  int local_workers = 0;      // 0 leaves the number open, here and for the threads.
  int threads = 0;
  int ps_count = 0;
  std::string interfaces;
  std::string port_range;
  Index max_restarts = 0;
  double peer_timeout_seconds = 0;  // This is 0 unless it was given.

  static JobFlags from(const Settings& given);
  // This one ignores all other flags, because the job may come from a later release.
  static JobFlags from(const NamedValues& flags);
};

struct RemoteJob : JobFlags {
  Settings given;
  NamedValues flags;      // The job starts with these. They do not say where to run it.
  NamedValues variables;  // These come from --env.

  // Throws BadInput for a job that no host could run, so that none has to be asked.
  static RemoteJob from(const Settings& given);
};

// Leaves out the flags that say where to run a job.
Settings forwarded_flags(const Settings& given);

// Returns the zoo's model that weights like hf:timm/resnet18.a1_in1k are named after, or else "".
std::string model_in_hub_name(const std::string& weights);

bool is_identifier(std::string_view name);

}  // namespace trainerd::config
