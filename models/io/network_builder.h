// This builds the model that a parsed model file describes, in time linear in its layers.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "models/network.pb.h"
#include "models/zoo/zoo.h"

namespace trainerd::inline models {

// A BadInput about a layer starts with `place_of(the layer's index)`.
Model build_network(const file::Network& network, const std::string& name,
                    const ModelOptions& options, const std::function<std::string(int)>& place_of);

// Models, layers and tensors have names of letters, digits, dots, dashes and underscores.
bool is_valid_name(std::string_view name, std::size_t max_length = 100);

}  // namespace trainerd::inline models
