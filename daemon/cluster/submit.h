#pragma once

#include "daemon/cluster/hosts.h"
#include "daemon/cluster/node_link.h"

namespace trainerd {

struct SubmittedJob {
  wire::JobSpec spec;
  NodeLinks links;  // For each share.
};

// Checks all of the client's hosts, or else this one, and queues the job on them. Throws Error, and
// then leaves it on none.
SubmittedJob submit_job(Client& client);

// A worker for each free GPU, or one for all of a host's cores. Throws BadInput.
wire::Share share_for(const HostEntry& host, const wire::NodeAnswer::Description& node,
                      const Settings& given);

// What a client keeps of the jobs that it has submitted, so as to find their hosts again.
Path submitted_folder();

}  // namespace trainerd
