// A bare state dict does not say how its library computes the network or prepares its input. These
// functions give what that library usually does.
#pragma once

#include "daemon/config/settings.h"
#include "models/io/tensor_names.h"

namespace trainerd::config {

// Returns the --model_args with which the zoo's network computes what the library's does.
std::string model_args_for(const TranslatedFile& weights);

// Returns the flags that prepare images as the library does for its ImageNet weights of `model`.
Settings usual_preprocessing(const std::string& model, Naming naming);

}  // namespace trainerd::config
