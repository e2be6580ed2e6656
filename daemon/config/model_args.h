// --model_args is a list such as "norm_eps=1e-12,global_pool=avg". It holds what differs between
// two libraries' versions of one network. Both functions throw BadInput.
#pragma once

#include "models/zoo/zoo.h"

namespace trainerd::config {

// This refuses an argument that could have no effect on the model of `spec`.
ModelVariant variant_in(const std::string& args, const ModelSpec& spec);

// Returns the arguments of `upper`, with those of `lower` for the other keys, in the keys' order.
std::string merge_model_args(const std::string& upper, const std::string& lower);

}  // namespace trainerd::config
