// These functions build the Hello by which a process introduces itself, and check those of peers.
#pragma once

#include "comm/membership/options.h"
#include "comm/membership/roster.h"

namespace trainerd::inline comm {

// The result is empty if the process does not have to listen and ports are scarce. Throws BadInput.
Descriptor open_listener(GroupOptions& options);
wire::Hello make_hello(const GroupOptions& options, const Descriptor& listener);
// Returns why the two processes cannot be in one job, or "" if they can.
std::string incompatibility(const wire::Hello& ours, const wire::Hello& theirs);

}  // namespace trainerd::inline comm
