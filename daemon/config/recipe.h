// This header has each model's default optimizer, learning rate and length: its recipe.
#pragma once

#include "daemon/config/settings.h"

namespace trainerd::config {

// Returns the settings with the recipe's values for the flags that they leave out. Only the
// AdamW recipes depend on the run's length. With the others, a run that is extended equals one that
// was long from the start.
// Synthetic data, and data with a --data_name, get tf_cnn_benchmarks' defaults.
Settings with_recipe(const Settings& settings);

// Returns a message that lists the flags that the recipe adds. It is empty if there are none, and
// for tf_cnn_benchmarks' defaults.
std::string describe_recipe(const Settings& settings);

}  // namespace trainerd::config
