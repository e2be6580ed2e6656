// read_data() turns the flags that name the data into places, and joins their readings into one.

#pragma once

#include "data/discovery/open.h"
#include "data/discovery/source.h"

namespace trainerd::inline data {

// All workers must call this together. It throws BadInput, also for a flag that had no effect.
Reading read_data(const SharedStorage& storage, const DataOptions& options, const Peers& peers);

// This reads the file of --class_names. It throws BadInput.
ClassList read_class_names(const Path& path);

}  // namespace trainerd::inline data
