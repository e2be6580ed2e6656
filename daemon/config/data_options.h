// These functions read the flags that say where the data is and how its files are to be read.
#pragma once

#include "daemon/config/settings.h"
#include "data/discovery/open.h"

namespace trainerd::config {

// Without --data_dir, --train_data or --validation_data, a run is a benchmark on synthetic data.
bool names_data(const Settings& settings);

// Both throw BadInput.
TaskKind task_in(const Settings& settings);
DataOptions data_options_in(const Settings& settings);
PixelOptions pixel_options_in(const Settings& settings);

}  // namespace trainerd::config
