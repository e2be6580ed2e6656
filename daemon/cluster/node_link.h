// A NodeLink is a client's connection to the daemon of one host. It connects directly where it can,
// and otherwise through SSH. Its errors name the host.
#pragma once

#include "comm/rpc/blocking_channel.h"
#include "daemon/cluster/tunnel.h"
#include "daemon/config/cluster_config.h"
#include "daemon/node/records.h"

namespace trainerd::cluster {

// All the links of a command share this, so it must outlive them.
struct ClusterClient {
  explicit ClusterClient(config::ClusterConfig cluster);

  config::ClusterConfig config;
  Keyring keyring;
  Network network;
};

class NodeLink {
 public:
  struct Target {
    std::string name;
    std::string addresses{};    // The daemon has listened here before, so these come before SSH.
    std::string ssh_command{};  // The client's --ssh_command overrides this.
    bool is_for_job = false;
  };

  NodeLink(ClusterClient& client, Target target);

  const std::string& name() const { return target_.name; }
  wire::NodeAnswer ask(const wire::NodeCall& call);
  wire::NodeAnswer::Description describe(const std::string& interfaces);
  void reconnect();

 private:
  void connect();
  void greet(BlockingChannel channel);

  ClusterClient& client_;
  Target target_;
  std::unique_ptr<Tunnel> tunnel_;
  std::optional<BlockingChannel> channel_;
};

// A job has one entry for each of its shares. The entry is null if that host cannot be reached.
using NodeLinks = std::vector<std::unique_ptr<NodeLink>>;

// Runs `work` for all of [0, count) in parallel, waits for all, and then throws the first error.
void for_all_hosts(Index count, const std::function<void(Index)>& work);

NodeLink::Target target_of(const wire::JobSpec& spec, int share);

}  // namespace trainerd::cluster
