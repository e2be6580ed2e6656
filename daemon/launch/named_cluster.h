// A cluster whose processes the user starts one by one, as TensorFlow's users do. Its addresses
// come from --worker_hosts and --ps_hosts, or from $TF_CONFIG.
#pragma once

#include "comm/membership/options.h"
#include "daemon/config/launch_config.h"

namespace trainerd::launch {

struct NamedCluster {
  std::string role;  // Roles other than "worker" and "ps" have nothing to do.
  int index = 0;
  std::vector<Address> workers{};
  std::vector<Address> ps{};

  // The flags take priority over $TF_CONFIG, which is ignored under mpirun. Throws BadInput.
  static std::optional<NamedCluster> find(const config::LaunchConfig& config,
                                          std::string_view launcher);

  // Each entry of `workers` stands for `local_workers` processes. Returns the first one's identity.
  TaskIdentity identity(int local_workers) const;
  // Adds the host lists that all tasks must agree on, and the other tasks' addresses.
  void add_peers_to(GroupOptions& options) const;
};

// Whether the train folder shows that this same run has reached its end. No data is read.
bool has_finished(const config::LaunchConfig& config);

}  // namespace trainerd::launch
