#pragma once

#include "daemon/cluster/node_link.h"

namespace trainerd {

// Adds the hosts of --add to a job that runs, and then takes those of --remove out of it. `links`
// has one for each of its shares, or null. Throws Error.
void resize_job(Client& client, const std::string& id, NodeLinks& links);

}  // namespace trainerd
