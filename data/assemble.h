#pragma once

#include "data/index.h"
#include "data/open.h"

namespace trainerd {

// Sorts an index's records into the splits, and gives them their classes. Throws BadInput.
Data assemble(const SharedStorage& storage, const Layout& layout, DataIndex index,
              const DataOptions& options);

}  // namespace trainerd
