// These are the things that a client can do with the jobs of node daemons: submit, list, watch and
// resize them. Each has a source file of its own. All can throw Error.
#pragma once

#include "daemon/cluster/node_link.h"

namespace trainerd::cluster {

struct SubmittedJob {
  wire::JobSpec spec;
  NodeLinks links;
};

// Queues a job on all of the client's hosts, or else on this one. After an error it is on none.
SubmittedJob submit_job(ClusterClient& client, const config::RemoteJob& request);
// By default a host gets a worker for each free GPU, or one worker for all of its cores.
wire::Share share_for(const config::HostEntry& host, const wire::NodeAnswer::Description& node,
                      const config::JobFlags& flags);
// A client keeps a record of each job that it submits here, to find the job's hosts again.
inline Path submitted_folder() { return node::node_folder() / "submitted"; }

// Returns the jobs of the client's hosts, or else those that run on this host or were submitted
// from it, oldest first. With `asks_hosts`, it gets the current state from each job's hosts.
std::vector<wire::JobRecord> known_jobs(ClusterClient& client, bool asks_hosts,
                                        const std::string& id_prefix);
std::string status_table(const std::vector<wire::JobRecord>& jobs);
std::string status_json(const std::vector<wire::JobRecord>& jobs);
std::string state_of(const wire::JobRecord& job);

enum class WatchMode {
  once,        // It shows what the job has written so far.
  follow,      // It goes on until the job ends, or until nobody reads its output.
  attached,    // It goes on until the job ends, and passes a stop signal on to the job.
  await_stop,  // It shows nothing, and only waits for the end.
};

// Shows the output and the logs of all hosts as one. Returns the exit status if the job has ended.
std::optional<ExitStatus> watch_job(ClusterClient& client, const std::string& id, NodeLinks& links,
                                    WatchMode mode);

// Adds hosts to a running job first, and then removes others.
void resize_job(ClusterClient& client, const std::string& id, NodeLinks& links,
                const config::JobCommandConfig& config);

}  // namespace trainerd::cluster
