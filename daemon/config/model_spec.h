// These functions turn --model and the flags that adjust it into a model. All throw BadInput.
#pragma once

#include "daemon/config/settings.h"
#include "models/zoo/zoo.h"

namespace trainerd::config {

// Reads the file that --model may name, so that no other process needs to.
Settings with_model_file(Settings given);

// Returns --init_weights, or else the ONNX file that --model named, or else "".
std::string initial_weights_in(const Settings& settings);

// A run may have been saved from a model file before the zoo had a model of that name. This gives
// it the name that its file gets today.
Settings with_distinct_model_name(Settings saved);

// Returns the zoo's or the file's model, with the flags for normalization, dropout and freezing.
ModelSpec model_spec_in(const Settings& settings);

}  // namespace trainerd::config
