#pragma once

#include "daemon/cluster/node_link.h"

namespace trainerd {

struct WatchOptions {
  bool follows = true;
  bool awaits_stop = false;     // It then shows no output.
  bool passes_on_stop = false;  // Otherwise a signal ends only the watching.
};

// Shows all hosts' output and logs as one. There is a link for each share, or null. Returns the
// job's status once it has ended.
std::optional<ExitStatus> watch_job(Client& client, const std::string& id, NodeLinks& links,
                                    const WatchOptions& options);

}  // namespace trainerd
