#pragma once

#include "base/descriptor.h"
#include "base/file.h"

namespace trainerd {

// Names this program by its bytes.
const std::string& own_build();
// Where a host keeps the copy that it was sent.
Path installed_program(const std::string& build);
// Those that have not been used for a month.
void remove_old_programs();

// A tar of this program, its GPU plug-ins, and its libraries but for the C library's.
const Descriptor& packed_program();

}  // namespace trainerd
