#pragma once

#include "data/layout.h"
#include "data/tree.h"

namespace trainerd {

// A notice for what lies beside the sources and looks like data, and for what should and does not.
std::vector<std::string> omissions(Tree& tree, const std::vector<Source>& sources);

}  // namespace trainerd
