#pragma once

#include <vector>

#include "base/file.h"

namespace trainerd {

// The command-line words in a --flagfile: one argument a line, with no quoting. Blank lines and
// those that open with # or // are skipped. Throws BadInput.
std::vector<std::string> read_flag_file(const Path& path);

}  // namespace trainerd
