// This writes translated layers as a model file, and gives each of their tensors its final name.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "models/import/module_state.h"
#include "models/network.pb.h"

namespace trainerd::importer {

struct WrittenNetwork {
  file::Network network;
  std::vector<const OnnxNode*> nodes;  // Each layer has the node that it came from, or null.
  std::vector<StateTensor> tensors;    // These make up the state dict.
};

// Throws BadInput.
WrittenNetwork write_network(LayerGraph& layers, LayerId logits, const ModuleState& state);

// This replaces the characters that a name in a model file cannot have.
std::string valid_name(std::string_view wanted, std::size_t max_length);

}  // namespace trainerd::importer
