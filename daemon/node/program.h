// A client copies its own build of trainerd to each host, so that all hosts run the same program.
#pragma once

#include "base/descriptor.h"
#include "base/file.h"

namespace trainerd::node {

// Returns a hash of this program and its plug-ins.
const std::string& own_build();
// Returns where a host keeps the copy that it was sent.
Path installed_program(const std::string& build);
// Deletes the copies that have not been used for a month.
void remove_old_programs();

// Returns a tar file of this program, its GPU plug-ins, and all its libraries except glibc.
const Descriptor& packed_program();

}  // namespace trainerd::node
