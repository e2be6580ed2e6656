#pragma once

#include "comm/group/options.h"
#include "comm/group/roster.h"

namespace trainerd {

// How a process presents itself, and whom it accepts.

// Where it listens, unless it need not and has no port to spare. Throws BadInput.
Descriptor open_door(GroupOptions& options);
wire::Hello introduce(const GroupOptions& options, const Descriptor& door);
// Why the two cannot be in one job, or "".
std::string difference(const wire::Hello& ours, const wire::Hello& theirs);

bool is_gone_from_this_machine(const wire::Hello& process);

}  // namespace trainerd
