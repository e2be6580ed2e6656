#pragma once

#include "comm/rpc/line.h"
#include "daemon/cluster/tunnel.h"
#include "daemon/job/settings.h"
#include "daemon/node/records.h"

namespace trainerd {

// What all of a command's links share. It must outlast them.
struct Client {
  explicit Client(const Settings& settings);

  Settings given;
  Keyring keyring;
  Network network;
};

// A way to one host's daemon. Its errors name the host.
class NodeLink {
 public:
  struct Target {
    std::string name;
    std::string addresses{};    // Tried before SSH, where the daemon is known to have listened.
    std::string ssh_command{};  // Unless the user gives one now.
    bool is_for_job = false;
  };

  NodeLink(Client& client, Target target);

  const std::string& name() const { return target_.name; }
  wire::NodeAnswer ask(const wire::NodeCall& call);
  wire::NodeAnswer ask(wire::NodeCall::Kind kind, const std::string& id = "");
  void reconnect();

 private:
  void connect();
  void greet(Line line);

  Client& client_;
  Target target_;
  std::unique_ptr<Tunnel> tunnel_;
  std::optional<Line> line_;
};

using NodeLinks = std::vector<std::unique_ptr<NodeLink>>;

// Runs `work` for all of [0, count) at once, and then throws the first error.
void for_all_hosts(Index count, const std::function<void(Index)>& work);

NodeLink::Target target_of(const wire::JobSpec& spec, int share);

}  // namespace trainerd
