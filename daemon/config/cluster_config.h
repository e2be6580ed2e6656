// This header has the typed settings of the commands that work with other hosts. Each struct says
// which flags its command accepts, and `from` reads them. All of them can throw BadInput.
#pragma once

#include "comm/rpc/address.h"
#include "daemon/config/command_line.h"
#include "daemon/config/remote_job.h"

namespace trainerd::config {

struct HostEntry {
  std::string name;
  int slots = 0;  // This is its number of workers. 0 leaves that open.

  bool operator==(const HostEntry&) const = default;
};

// The first reads --hosts or --hostfile, and the second the list in one flag. Both throw BadInput.
std::vector<HostEntry> hosts_in(const Settings& given);
std::vector<HostEntry> hosts_in(const Settings& given, const char* flag);

bool names_hosts(const Settings& given);

// These settings say which node daemons a command talks to, and how it reaches them.
struct ClusterConfig {
  static constexpr const char* kFlags = "hosts hostfile ssh_command daemon_port port_range";
  static ClusterConfig from(const Settings& given);

  std::vector<HostEntry> hosts;  // With none, the command is about this host.
  std::string ssh_command;
  int daemon_port = 0;  // With a port, the command connects directly and not through SSH.
  PortRange ports;
};

struct SubmitConfig {
  static constexpr Syntax kSyntax{"env", ClusterConfig::kFlags, 0,
                                  Syntax::TrainingFlags::without_placement};
  static SubmitConfig from(const CommandLine& line);

  RemoteJob job;
  ClusterConfig cluster;
};

// These are the settings of status, logs, stop and resize, which each add a flag or two.
struct JobCommandConfig {
  static constexpr Syntax kStatus{"json", ClusterConfig::kFlags, 1};
  static constexpr Syntax kLogs{"follow", ClusterConfig::kFlags, 1};
  static constexpr Syntax kStop{"force", ClusterConfig::kFlags, 1};
  static constexpr Syntax kResize{"add remove", ClusterConfig::kFlags, 1};
  static JobCommandConfig from(const CommandLine& line);

  ClusterConfig cluster;
  std::string id;  // The start of a job's id is enough.
  bool json = false;
  bool follow = false;
  bool force = false;
  std::vector<HostEntry> added;
  std::vector<HostEntry> removed;
};

// `trainerd relay` passes these on to the daemon that it starts.
struct ServeConfig {
  static constexpr Syntax kSyntax{"daemon_port port_range on_demand"};
  static ServeConfig from(const CommandLine& line);

  std::string ports;
  bool on_demand = false;
};

struct SlurmConfig {
  static constexpr Syntax kSyntax{"nodes time partition account sbatch preamble name", "", 0,
                                  Syntax::TrainingFlags::without_placement};
  static SlurmConfig from(const CommandLine& line);

  RemoteJob job;
  std::string name;
  Index nodes = 1;
  std::string time_limit;
  std::string partition;
  std::string account;
  std::vector<std::string> sbatch_options;
  std::string preamble;
  std::vector<std::string> task_arguments;  // srun starts the workers, so these do not count them.
};

struct KubernetesConfig {
  static constexpr Syntax kSyntax{
      "workers image kind name namespace volume_claim volume_size_gb mount_path env run_as_user",
      "", 0, Syntax::TrainingFlags::without_placement};
  static KubernetesConfig from(const CommandLine& line);

  RemoteJob job;
  std::string name;
  Index worker_pods = 1;
  std::string image;
  bool is_tfjob = false;
  std::string name_space;
  std::string volume_claim;  // With none, the manifests include a new claim.
  Index volume_gib = 0;
  Path mount_path;
  Index user = 0;
  bool names_user = false;
};

}  // namespace trainerd::config
