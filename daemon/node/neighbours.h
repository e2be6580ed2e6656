#pragma once

#include "comm/rpc/line.h"
#include "daemon/node/jobs.h"

namespace trainerd {

// What a daemon says to those of its jobs' other hosts. Any of them may have gone.
class Neighbours {
 public:
  Neighbours(Network& network, const Keyring& keyring) : network_(network), keyring_(keyring) {}

  // Where worker 0 is, as seen from here. Throws BadInput.
  std::string find_lobby(const wire::JobSpec& spec);
  // Their roles may be queued, frozen, or still waiting for ours.
  void tell_of_end(const wire::JobRecord& job);
  // For a job whose roles died with an earlier daemon. They come back if it still runs elsewhere.
  void reclaim(wire::JobSpec spec, int own_port, NodeJobs& jobs);

 private:
  Line call(const wire::Share& share);
  std::optional<wire::NodeAnswer> ask(const wire::Share& share, const wire::NodeCall& question);

  Network& network_;
  const Keyring& keyring_;
};

}  // namespace trainerd
