#pragma once

#include "daemon/cluster/node_link.h"

namespace trainerd {

// The jobs of the client's hosts, or else those that run on this host or were submitted from it.
// The oldest comes first. With `asks_hosts`, those whose id has that start are as their hosts see
// them now.
std::vector<wire::JobRecord> known_jobs(Client& client, bool asks_hosts,
                                        const std::string& id_start);

std::string status_table(const std::vector<wire::JobRecord>& jobs);
std::string status_json(const std::vector<wire::JobRecord>& jobs);
std::string state_of(const wire::JobRecord& job);

}  // namespace trainerd
