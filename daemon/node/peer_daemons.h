// PeerDaemons makes a daemon's calls to the daemons of a job's other hosts, which may have gone.
#pragma once

#include "comm/rpc/blocking_channel.h"
#include "daemon/node/jobs.h"

namespace trainerd::node {

class PeerDaemons {
 public:
  PeerDaemons(Network& network, const Keyring& keyring) : network_(network), keyring_(keyring) {}

  // Returns the address at which this host can reach worker 0. Throws BadInput.
  std::string find_rendezvous(const wire::JobSpec& spec);
  // The other hosts need this, since their processes may be queued, frozen or waiting for ours.
  void announce_end(const wire::JobRecord& job);
  // Restarts the processes that died with an earlier daemon, if their job still runs elsewhere.
  void recover(wire::JobSpec spec, int own_port, NodeJobs& jobs);

 private:
  BlockingChannel connect(const wire::Share& share);
  std::optional<wire::NodeAnswer> ask(const wire::Share& share, const wire::NodeCall& call);

  Network& network_;
  const Keyring& keyring_;
};

}  // namespace trainerd::node
