#pragma once

#include "daemon/job/settings.h"

namespace trainerd {

// Fills in how to train where the settings are silent. On real data each model has a recipe that
// learns. None depends on the run's length, so a run that is extended equals one that was long from
// the start. Synthetic data, and data with a --data_name, get tf_cnn_benchmarks' defaults.
Settings with_recipe(const Settings& settings);

}  // namespace trainerd
