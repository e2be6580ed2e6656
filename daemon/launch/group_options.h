// Works out the options with which a process joins a job over trainerd's own RPC: its identity,
// the job's token, and the rendezvous address at which worker 0 waits for the others.
#pragma once

#include "comm/membership/options.h"
#include "daemon/config/launch_config.h"
#include "daemon/launch/launcher.h"

namespace trainerd::launch {

// The last ranks become the parameter servers, so that rank 0 is worker 0.
TaskIdentity identity_of_rank(const Launcher& launcher, int ps_count);
// The result has no keyring yet.
GroupOptions group_options(TaskIdentity identity, const config::LaunchConfig& config);
// The token is in the home folder or in the train folder, since hosts may share only one of them.
Keyring keyring_for(const TaskIdentity& identity, const config::LaunchConfig& config);

// Worker 0 starts to listen, and broadcasts its addresses with a token for this job alone.
void broadcast_rendezvous(GroupOptions& options,
                          const std::function<std::string(const std::string&)>& broadcast);
// For launchers that cannot broadcast. All ranks derive the same few ports from the job's name,
// and worker 0 listens on the first that is free.
void derive_rendezvous(GroupOptions& options, const Launcher& launcher);

}  // namespace trainerd::launch
